/* The steps of a whole tile again, for cores that cannot run a load early by themselves. Each
 * register is loaded alone, as soon as it is free. That takes a tenth more instructions.
 *
 * Each loop runs x11 steps, and looks ahead into the step that follows them. */

#define TURN(text) "9:\n" text "subs x11, x11, #1\n b.ne 9b\n"
#define WEIGHTS(to, offset) "ldr q" #to ", [x9, #" #offset "]\n"
#define SEEN(to) "ldr q" #to ", [x10, #48 + 16 * " #to "]\n"
#define FIRST_SEEN "ld1 {v0.16b-v2.16b}, [x10]\n"
#define NEXT_STEP "add x9, x9, #128\n add x10, x10, #48\n"

/* Two vectors' multiplies by F and G, a register of the panel at a time, with x, y and z after. */
#define TWO_PIXELS(F, G, seen, a, b, c, d, first, second, k)                                       \
    F(0, a, seen, 0, first, k) F(0, b, seen, 1, first, k)                                          \
    G(0, c, seen, 0, second, k) G(0, d, seen, 1, second, k)
#define FRONT(F, G, x, y, z, ...)                                                                  \
    TWO_PIXELS(F, G, 0, 8, 12, 9, 13, __VA_ARGS__) x                                               \
    TWO_PIXELS(F, G, 1, 16, 20, 17, 21, __VA_ARGS__) y                                             \
    TWO_PIXELS(F, G, 2, 24, 28, 25, 29, __VA_ARGS__) z
#define BACK(F, G, x, y, z, ...)                                                                   \
    TWO_PIXELS(F, G, 0, 10, 14, 11, 15, __VA_ARGS__) x                                             \
    TWO_PIXELS(F, G, 1, 18, 22, 19, 23, __VA_ARGS__) y                                             \
    TWO_PIXELS(F, G, 2, 26, 30, 27, 31, __VA_ARGS__) z

/* A step's registers of weights lie at 0 and these offsets, in the order of their use. */
#define BY_LANE(F, b, c, d, e, f, g, h)                                                            \
    FIRST_SEEN WEIGHTS(4, 0) WEIGHTS(5, b)                                                         \
    TURN(FRONT(F, F, WEIGHTS(6, c), WEIGHTS(7, d), , 4, 5, 0)                                      \
         BACK(F, F, WEIGHTS(4, e), WEIGHTS(5, f), , 6, 7, 0)                                       \
         FRONT(F, F, WEIGHTS(6, g), WEIGHTS(7, h), WEIGHTS(4, 128), 4, 5, 1)                       \
         BACK(F, F, SEEN(0) WEIGHTS(5, 128 + b), SEEN(1), SEEN(2), 6, 7, 1) NEXT_STEP)

#define FLOATS_IN_ORDER BY_LANE(FMLA, 16, 32, 48, 64, 80, 96, 112)

#define PAIRED_WEIGHTS(first, second) "ld2 {v" #first ".8h-v" #second ".8h}, [x9], #32\n"
#define WIDELY(PART, weights, k, x, y, z) PART(SMLAL_LOW, SMLAL_HIGH, x, y, z, weights, weights, k)
#define INT16_IN_ORDER                                                                             \
    FIRST_SEEN PAIRED_WEIGHTS(4, 5)                                                                \
    TURN(WIDELY(FRONT, 4, 0, PAIRED_WEIGHTS(6, 7), , ) WIDELY(FRONT, 5, 1, , , )                   \
         WIDELY(BACK, 6, 0, PAIRED_WEIGHTS(4, 5), , ) WIDELY(BACK, 7, 1, , , )                     \
         WIDELY(FRONT, 4, 2, PAIRED_WEIGHTS(6, 7), , ) WIDELY(FRONT, 5, 3, , , )                   \
         WIDELY(BACK, 6, 2, PAIRED_WEIGHTS(4, 5), , )                                              \
         WIDELY(BACK, 7, 3, SEEN(0), SEEN(1), SEEN(2)) "add x10, x10, #48\n")                      \
    "sub x9, x9, #32\n"

#if BYTE_RUN == 2
/* Two pixels by half a step, so that eight products are under way. x12 and x13 take x10 to the next
 * pixel's half, and back to the first pixel's second. */
#define SEEN_PAIRS(first, second, by) "ld2r {v" #first ".8h-v" #second ".8h}, [x10], " #by "\n"
#define EIGHT(F, seen, other, x, y)                                                                \
    F(4, 24, seen) F(5, 25, seen) F(6, 26, seen) F(7, 27, seen) x                                  \
    F(28, 24, other) F(29, 25, other) F(30, 26, other) F(31, 27, other) y
#define TWO_HALVES(by, a, b, c, d, e, f, g, h, w, x, y, z)                                         \
    EIGHT(SMULL, 0, 2, , ) EIGHT(SMLAL2, 1, 3, SEEN_PAIRS(0, 1, x12), w)                           \
    SADALP(4, a, ) x SADALP(5, b, ) y SADALP(6, c, ) z SADALP(7, d, ) SEEN_PAIRS(2, 3, by)         \
    SADALP(28, e, ) SADALP(29, f, ) SADALP(30, g, ) SADALP(31, h, )
#define FOUR_HALVES(by, next)                                                                      \
    TWO_HALVES(by, 8, 9, 10, 11, 12, 13, 14, 15, , , , )                                           \
    TWO_HALVES(x12, 16, 17, 18, 19, 20, 21, 22, 23, WEIGHTS(24, next), WEIGHTS(25, next + 32),     \
               WEIGHTS(26, next + 64), WEIGHTS(27, next + 96))
#define BYTES_IN_ORDER                                                                             \
    "mov x12, #8\n mov x13, #-20\n" SEEN_PAIRS(0, 1, x12) SEEN_PAIRS(2, 3, x12)                    \
    WEIGHTS(24, 0) WEIGHTS(25, 32) WEIGHTS(26, 64) WEIGHTS(27, 96)                                 \
    TURN(FOUR_HALVES(x13, 16) FOUR_HALVES(4, 128) "add x9, x9, #128\n") "sub x10, x10, #16\n"
#elif BYTE_RUN == 4
#define BYTES_IN_ORDER BY_LANE(SDOT, 32, 64, 96, 16, 48, 80, 112)
#else
#define SQUARES(first, second, a, b, c, d, e, f, x, y, z)                                          \
    MMLA(0, a, 0, first) MMLA(0, b, 0, second) x MMLA(0, c, 1, first) MMLA(0, d, 1, second) y      \
    MMLA(0, e, 2, first) MMLA(0, f, 2, second) z
#define BYTES_IN_ORDER                                                                             \
    FIRST_SEEN WEIGHTS(4, 0) WEIGHTS(5, 16) WEIGHTS(6, 32) WEIGHTS(7, 48)                          \
    TURN(SQUARES(4, 5, 8, 9, 16, 17, 24, 25, , , WEIGHTS(4, 64) WEIGHTS(5, 80))                    \
         SQUARES(6, 7, 10, 11, 18, 19, 26, 27, , , WEIGHTS(6, 96) WEIGHTS(7, 112))                 \
         SQUARES(4, 5, 12, 13, 20, 21, 28, 29, , , WEIGHTS(4, 128) WEIGHTS(5, 144))                \
         SQUARES(6, 7, 14, 15, 22, 23, 30, 31, SEEN(0), SEEN(1),                                   \
                 SEEN(2) WEIGHTS(6, 160) WEIGHTS(7, 176)) NEXT_STEP)
#endif
