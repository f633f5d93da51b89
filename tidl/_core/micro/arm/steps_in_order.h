/* The steps of a whole tile again, for cores that cannot run a load early by themselves. Each load
 * comes well before its use and leaves its address alone. Pointers step apart from the loads.
 *
 * Each loop looks ahead into the step that follows it, so it leaves x11 at 1 or more. */

/* `body` runs `steps` steps and holds one COUNT, away from the branch. */
#define TURNS(steps, before, body, after)                                                          \
    "cmp x11, #" #steps "\n b.ls 11f\n sub x11, x11, #" #steps " + 1\n" before                     \
    "9:\n" body "b.hs 9b\n" after "add x11, x11, #" #steps " + 1\n b 11f\n"
#define COUNT(steps) "subs x11, x11, #" #steps "\n"
#define POINT(to, from, offset) "add x" #to ", x" #from ", #" #offset "\n"
#define ADVANCE(bytes, ...) ".irp n, " #__VA_ARGS__ "\n add x\\n, x\\n, #" #bytes "\n .endr\n"
#define LDR(to, from, offset) "ldr q" #to ", [x" #from ", #" #offset "]\n"
#define LD1(first, last, from) "ld1 {v" #first ".16b-v" #last ".16b}, [x" #from "]\n"

/* Each break in a run of fmla costs cycles of its own, so loads come together. */
#define FRONT(k) VECTOR_0(FMLA, 4, k) VECTOR_1(FMLA, 5, k)
#define BACK(k) VECTOR_2(FMLA, 6, k) VECTOR_3(FMLA, 7, k)
#define FLOATS_AHEAD(at, x, y, z)                                                                  \
    FRONT(0) LDR(4, 9, at + 64) LDR(5, 9, at + 80) BACK(0) LDR(6, 9, at + 96) LDR(7, 9, at + 112)  \
    FRONT(1) LDR(4, 9, at + 128) LDR(5, 9, at + 144) BACK(1)                                       \
    LDR(0, 10, 48) x LDR(1, 10, 64) LDR(2, 10, 80) y LDR(6, 9, at + 160) LDR(7, 9, at + 176) z
#define FLOATS_IN_ORDER                                                                            \
    TURNS(2, LD1(0, 2, 10) LD1(4, 7, 9),                                                           \
          FLOATS_AHEAD(0, COUNT(2), ADVANCE(48, 10), )                                             \
          FLOATS_AHEAD(128, , ADVANCE(48, 10), ADVANCE(256, 9)), )

/* x12, x13, x14 and x9 each walk a quarter of the weights, and x10 is a step ahead. */
#define LD2(first, second, from) "ld2 {v" #first ".8h-v" #second ".8h}, [x" #from "]\n"
#define INT16_AHEAD(k, next, back, front)                                                          \
    VECTOR_0(SMLAL_LOW, 4, k) LD2(6, 7, back) VECTOR_1(SMLAL_HIGH, 4, k)                           \
    VECTOR_0(SMLAL_LOW, 5, next) VECTOR_1(SMLAL_HIGH, 5, next) LD2(4, 5, front)                    \
    VECTOR_2(SMLAL_LOW, 6, k) VECTOR_3(SMLAL_HIGH, 6, k)                                           \
    VECTOR_2(SMLAL_LOW, 7, next) VECTOR_3(SMLAL_HIGH, 7, next)
#define INT16_IN_ORDER                                                                             \
    TURNS(1, LOAD_PANEL LD2(4, 5, 9) POINT(12, 9, 32) POINT(13, 9, 64) POINT(14, 9, 96)            \
          ADVANCE(128, 9),                                                                         \
          INT16_AHEAD(0, 1, 12, 13) INT16_AHEAD(2, 3, 14, 9) "ld1 {v0.16b}, [x10]\n"               \
          LDR(1, 10, 16) LDR(2, 10, 32) COUNT(1) ADVANCE(128, 12, 13, 14, 9) ADVANCE(48, 10),      \
          "sub x9, x9, #128\n sub x10, x10, #48\n")

#if BYTE_RUN == 2
/* Two pixels by half a step, so that eight products are under way. x12, x13, x14 and x10 each walk
 * a quarter of the panel. */
#define SEEN_PAIRS(from) "ld4r {v0.8h-v3.8h}, [x" #from "]\n"
#define EIGHT(F, seen, other)                                                                      \
    F(4, 24, seen) F(5, 25, seen) F(6, 26, seen) F(7, 27, seen)                                    \
    F(28, 24, other) F(29, 25, other) F(30, 26, other) F(31, 27, other)
#define TWO_HALVES(next, a, b, c, d, e, f, g, h, between)                                          \
    EIGHT(SMULL, 0, 2) EIGHT(SMLAL2, 1, 3) SEEN_PAIRS(next) FOUR_SUMS(a, b, c, d) between          \
    SADALP(28, e, ) SADALP(29, f, ) SADALP(30, g, ) SADALP(31, h, )
#define HALF_OF_WEIGHTS(at, x, y, z)                                                               \
    LDR(24, 9, at) x LDR(25, 9, at + 32) y LDR(26, 9, at + 64) LDR(27, 9, at + 96) z
#define FOUR_HALVES(second, next, ...)                                                             \
    TWO_HALVES(second, 8, 9, 10, 11, 12, 13, 14, 15, )                                             \
    TWO_HALVES(next, 16, 17, 18, 19, 20, 21, 22, 23, HALF_OF_WEIGHTS(__VA_ARGS__))
#define BYTES_IN_ORDER                                                                             \
    TURNS(1, SEEN_PAIRS(10) HALF_OF_WEIGHTS(0, POINT(12, 10, 16), POINT(13, 10, 8),                \
                                            POINT(14, 10, 24) ADVANCE(32, 10)),                    \
          FOUR_HALVES(12, 13, 16, ADVANCE(32, 12), ADVANCE(32, 13), COUNT(1))                      \
          FOUR_HALVES(14, 10, 128, ADVANCE(32, 14), ADVANCE(32, 10), ADVANCE(128, 9)),             \
          "sub x10, x10, #32\n")
#elif BYTE_RUN == 4
/* x0 to x7 walk the weights. As clobbers they would cost the other loops. */
#define BORROW_EIGHT                                                                               \
    "stp x0, x1, [sp, #-64]!\n stp x2, x3, [sp, #16]\n"                                            \
    "stp x4, x5, [sp, #32]\n stp x6, x7, [sp, #48]\n"                                              \
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n add x\\n, x9, #8 + 16 * \\n\n .endr\n"
#define RETURN_EIGHT                                                                               \
    "sub x9, x0, #136\n ldp x6, x7, [sp, #48]\n ldp x4, x5, [sp, #32]\n"                           \
    "ldp x2, x3, [sp, #16]\n ldp x0, x1, [sp], #64\n"

/* Cortex-A55 loads 64 bits a cycle, so a half fits beside each sdot. Every register has a pointer
 * to its high half, and x13 leads back to the low one. x10, x12 and x14 walk the panel. */
#define LOW(to, from) "ldr d" #to ", [x" #from ", x13]\n"
#define HIGH(to, from) "ld1 {v" #to ".d}[1], [x" #from "]\n"
#define TWO_PIXELS(seen, a, b, c, d, first, second, k, w, x, y, z)                                 \
    SDOT(0, a, seen, 0, first, k) w SDOT(0, b, seen, 1, first, k) x                                \
    SDOT(0, c, seen, 0, second, k) y SDOT(0, d, seen, 1, second, k) z
/* Each loads the other's weights, from `p` and `q`. */
#define FRONT_DOTS(k, p, q, x, y, z)                                                               \
    TWO_PIXELS(0, 8, 12, 9, 13, 4, 5, k, x, LOW(6, p), LOW(7, q), )                                \
    TWO_PIXELS(1, 16, 20, 17, 21, 4, 5, k, y, HIGH(6, p), HIGH(7, q), )                            \
    TWO_PIXELS(2, 24, 28, 25, 29, 4, 5, k, , ADVANCE(128, p, q), , z)
#define BACK_DOTS(k, p, q, w, x, y, z)                                                             \
    TWO_PIXELS(0, 10, 14, 11, 15, 6, 7, k, , LOW(4, p), LOW(5, q), w)                              \
    TWO_PIXELS(1, 18, 22, 19, 23, 6, 7, k, , HIGH(4, p), HIGH(5, q), x)                            \
    TWO_PIXELS(2, 26, 30, 27, 31, 6, 7, k, y, ADVANCE(128, p, q), , z)
#define BYTES_IN_ORDER                                                                             \
    TURNS(1, LD1(0, 1, 10) LDR(4, 9, 0) LDR(5, 9, 32) BORROW_EIGHT ADVANCE(128, 0, 2)              \
          "mov x13, #-8\n" POINT(14, 10, 40) POINT(12, 10, 72) ADVANCE(56, 10),                    \
          FRONT_DOTS(0, 4, 6, LOW(2, 14), HIGH(2, 14), ADVANCE(48, 14) COUNT(1))                   \
          BACK_DOTS(0, 1, 3, , , , ) FRONT_DOTS(1, 5, 7, , , )                                     \
          BACK_DOTS(1, 0, 2, LOW(0, 10), LOW(1, 12), HIGH(0, 10),                                  \
                    HIGH(1, 12) ADVANCE(48, 10, 12)),                                              \
          RETURN_EIGHT "sub x10, x10, #56\n")
#else
/* In LLVM's Cortex-A510 results come in order, so an add or an ldr waits for the multiplies before
 * it. ld1 and umaddl take long enough not to, and fill the slot beside each pair of multiplies.
 *
 * x12 and x9 walk the weights by turns, and x10 the panel. w13 is 8 and w14 is 6. */
#define ADVANCE_EIGHTS(pointer, count) "umaddl x" #pointer ", w13, w" #count ", x" #pointer "\n"
#define SQUARES(first, second, a, b, c, d, e, f, pointer, x)                                       \
    MMLA(0, a, 0, first) MMLA(0, b, 0, second) ADVANCE_EIGHTS(pointer, 13)                         \
    MMLA(0, c, 1, first) MMLA(0, d, 1, second) x MMLA(0, e, 2, first) MMLA(0, f, 2, second)
#define SQUARES_AHEAD                                                                              \
    SQUARES(4, 5, 8, 9, 16, 17, 24, 25, 12, ADVANCE_EIGHTS(10, 14))                                \
    LD1(4, 5, 9) SQUARES(6, 7, 10, 11, 18, 19, 26, 27, 9, )                                        \
    LD1(6, 7, 12) SQUARES(4, 5, 12, 13, 20, 21, 28, 29, 12, )                                      \
    LD1(4, 5, 9) SQUARES(6, 7, 14, 15, 22, 23, 30, 31, 9, LD1(0, 1, 10))                           \
    LD1(6, 7, 12) LDR(2, 10, 32)
#define BYTES_IN_ORDER                                                                             \
    TURNS(2, LD1(0, 2, 10) LD1(4, 7, 9) POINT(12, 9, 32) ADVANCE(64, 9)                            \
          "mov w13, #8\n mov w14, #6\n",                                                           \
          SQUARES_AHEAD COUNT(2) SQUARES_AHEAD, "sub x9, x9, #64\n")
#endif
