/* The loops that multiply a tile's panel by a block's weights. They are in assembly because they
 * use up to all 32 registers, of which a compiler would spill some.
 *
 * x9 walks the weights and x10 the panel. Pixel p's sums for vector v are in register 8 + 4p + v.
 * A STEP takes 8 bytes of each of `\pixels` pixels, and a HALF the first 4. */

#define IF(condition, text) ".if " condition "\n" text ".endif\n"
#define IF_VECTOR(v, text) IF("%c[vectors] > " #v, text)
#define IF_PIXEL(p, text) IF("\\pixels > " #p, text)

/* F takes a pixel, its sums, the register and the half that hold its 8 bytes, and the rest. */
#define SIX(F, a, b, c, d, e, f, ...)                                                              \
    F(0, a, 0, 0, __VA_ARGS__) F(1, b, 0, 1, __VA_ARGS__) F(2, c, 1, 0, __VA_ARGS__)               \
    F(3, d, 1, 1, __VA_ARGS__) F(4, e, 2, 0, __VA_ARGS__) F(5, f, 2, 1, __VA_ARGS__)
#define VECTOR_0(F, ...) SIX(F, 8, 12, 16, 20, 24, 28, __VA_ARGS__)
#define VECTOR_1(F, ...) IF_VECTOR(1, SIX(F, 9, 13, 17, 21, 25, 29, __VA_ARGS__))
#define VECTOR_2(F, ...) IF_VECTOR(2, SIX(F, 10, 14, 18, 22, 26, 30, __VA_ARGS__))
#define VECTOR_3(F, ...) IF_VECTOR(3, SIX(F, 11, 15, 19, 23, 27, 31, __VA_ARGS__))

#define LOAD(first, last, bytes) "ld1 {v" #first ".16b-v" #last ".16b}, [x9], #" #bytes "\n"
#define LOAD_PANEL "ld1 {v0.16b-v2.16b}, [x10], #48\n"
/* Two registers of weights for vector v, and for the next if there is one. */
#define LOAD_TWO_VECTORS(v, first, second, last)                                                   \
    IF("%c[vectors] == 1 + " #v, LOAD(first, second, 32))                                          \
    IF("%c[vectors] > 1 + " #v, LOAD(first, last, 64))

#define START_SUMS                                                                                 \
    "ld1 {v8.4s-v11.4s}, [%[initial]]\n ld1 {v12.4s-v15.4s}, [%[initial]]\n"                       \
    "ld1 {v16.4s-v19.4s}, [%[initial]]\n ld1 {v20.4s-v23.4s}, [%[initial]]\n"
#define START_SIX_SUMS                                                                             \
    START_SUMS "ld1 {v24.4s-v27.4s}, [%[initial]]\n ld1 {v28.4s-v31.4s}, [%[initial]]\n"

#define FMLA(p, sum, seen, half, weights, k)                                                       \
    IF_PIXEL(p, "fmla v" #sum ".4s, v" #weights ".4s, v" #seen ".s[2 * " #half " + " #k "]\n")
#define FLOATS_AT(k)                                                                               \
    IF("%c[vectors] == 1", "ldr q4, [x9], #16\n") IF("%c[vectors] == 2", LOAD(4, 5, 32))           \
    IF("%c[vectors] == 3", LOAD(4, 6, 48)) IF("%c[vectors] == 4", LOAD(4, 7, 64))                  \
    VECTOR_0(FMLA, 4, k) VECTOR_1(FMLA, 5, k) VECTOR_2(FMLA, 6, k) VECTOR_3(FMLA, 7, k)
#define FLOAT_HALF LOAD_PANEL FLOATS_AT(0)
#define FLOAT_STEP FLOAT_HALF FLOATS_AT(1)

/* ld2 parts each channel's two weights, so that a register has one each of eight channels. */
#define SMLAL(p, sum, seen, half, op, weights, k)                                                  \
    IF_PIXEL(p, op " v" #sum ".4s, " weights ", v" #seen ".h[4 * " #half " + " #k "]\n")
#define LOAD_INT16(v, first, second)                                                               \
    IF("%c[vectors] == 1 + " #v, "ld2 {v" #first ".4h-v" #second ".4h}, [x9], #16\n")              \
    IF("%c[vectors] > 1 + " #v, "ld2 {v" #first ".8h-v" #second ".8h}, [x9], #32\n")
#define INT16_AT(k, next)                                                                          \
    LOAD_INT16(0, 4, 5) LOAD_INT16(2, 6, 7)                                                        \
    VECTOR_0(SMLAL, "smlal", "v4.4h", k) VECTOR_1(SMLAL, "smlal2", "v4.8h", k)                     \
    VECTOR_0(SMLAL, "smlal", "v5.4h", next) VECTOR_1(SMLAL, "smlal2", "v5.8h", next)               \
    VECTOR_2(SMLAL, "smlal", "v6.4h", k) VECTOR_3(SMLAL, "smlal2", "v6.8h", k)                     \
    VECTOR_2(SMLAL, "smlal", "v7.4h", next) VECTOR_3(SMLAL, "smlal2", "v7.8h", next)
#define INT16_HALF LOAD_PANEL INT16_AT(0, 1)
#define INT16_STEP INT16_HALF INT16_AT(2, 3)

#if BYTE_RUN == 2
/* Each pair of a pixel's bytes fills a register. Two products meet in 16 bits, in v4 to v7, and
 * sadalp adds two of those to each sum. Weights stay in v24 to v31 for all four pixels. */
#define EACH_VECTOR(F, a, b, c, d, ...)                                                            \
    F(4, a, __VA_ARGS__) IF_VECTOR(1, F(5, b, __VA_ARGS__)) IF_VECTOR(2, F(6, c, __VA_ARGS__))     \
    IF_VECTOR(3, F(7, d, __VA_ARGS__))
#define SMULL(pair, weights, seen) "smull v" #pair ".8h, v" #weights ".8b, v" #seen ".8b\n"
#define SMLAL2(pair, weights, seen) "smlal2 v" #pair ".8h, v" #weights ".16b, v" #seen ".16b\n"
#define SADALP(pair, sum, unused) "sadalp v" #sum ".4s, v" #pair ".8h\n"
#define WIDEN_PIXEL(p, ...)                                                                        \
    IF_PIXEL(p, "ld4r {v0.8h-v3.8h}, [x10], #8\n"                                                  \
        EACH_VECTOR(SMULL, 24, 26, 28, 30, 0) EACH_VECTOR(SMLAL2, 24, 26, 28, 30, 1)               \
        FOUR_SUMS(__VA_ARGS__)                                                                     \
        EACH_VECTOR(SMULL, 25, 27, 29, 31, 2) EACH_VECTOR(SMLAL2, 25, 27, 29, 31, 3)               \
        FOUR_SUMS(__VA_ARGS__))
#define FOUR_SUMS(a, b, c, d) EACH_VECTOR(SADALP, a, b, c, d, )
#define START_BYTES START_SUMS
#define BYTE_STEP                                                                                  \
    LOAD_TWO_VECTORS(0, 24, 25, 27) LOAD_TWO_VECTORS(2, 28, 29, 31)                                \
    WIDEN_PIXEL(0, 8, 9, 10, 11) WIDEN_PIXEL(1, 12, 13, 14, 15) WIDEN_PIXEL(2, 16, 17, 18, 19)     \
    WIDEN_PIXEL(3, 20, 21, 22, 23) IF("\\pixels < 4", "add x10, x10, #32 - 8 * \\pixels\n")
#elif BYTE_RUN == 4
#define SDOT(p, sum, seen, half, weights, k)                                                       \
    IF_PIXEL(p, "sdot v" #sum ".4s, v" #weights ".16b, v" #seen ".4b[2 * " #half " + " #k "]\n")
#define START_BYTES START_SIX_SUMS
#define BYTE_STEP                                                                                  \
    LOAD_PANEL LOAD_TWO_VECTORS(0, 4, 5, 7)                                                        \
    VECTOR_0(SDOT, 4, 0) VECTOR_0(SDOT, 5, 1) VECTOR_1(SDOT, 6, 0) VECTOR_1(SDOT, 7, 1)            \
    LOAD_TWO_VECTORS(2, 4, 5, 7)                                                                   \
    VECTOR_2(SDOT, 4, 0) VECTOR_2(SDOT, 5, 1) VECTOR_3(SDOT, 6, 0) VECTOR_3(SDOT, 7, 1)
#else
/* Here register 8 + 8q + c holds two channels, the c-th pair, of pixels 2q and 2q + 1. */
#define MMLA(p, sum, seen, weights)                                                                \
    IF_PIXEL(p, "usmmla v" #sum ".4s, v" #seen ".16b, v" #weights ".16b\n")
#define PAIRS(v, weights, a, b, c)                                                                 \
    IF_VECTOR(v, MMLA(0, a, 0, weights) MMLA(2, b, 1, weights) MMLA(4, c, 2, weights))
#define START_PAIRS(a, b, c, d)                                                                    \
    "ld4r {v" #a ".2d-v" #b ".2d}, [%[initial]]\n"                                                 \
    IF_VECTOR(2, "ld4r {v" #c ".2d-v" #d ".2d}, [x11]\n")
#define START_BYTES                                                                                \
    "add x11, %[initial], #32\n"                                                                   \
    START_PAIRS(8, 11, 12, 15) START_PAIRS(16, 19, 20, 23) START_PAIRS(24, 27, 28, 31)
#define BYTE_STEP                                                                                  \
    LOAD_PANEL LOAD_TWO_VECTORS(0, 4, 5, 7)                                                        \
    PAIRS(0, 4, 8, 16, 24) PAIRS(0, 5, 9, 17, 25) PAIRS(1, 6, 10, 18, 26) PAIRS(1, 7, 11, 19, 27)  \
    LOAD_TWO_VECTORS(2, 4, 5, 7)                                                                   \
    PAIRS(2, 4, 12, 20, 28) PAIRS(2, 5, 13, 21, 29) PAIRS(3, 6, 14, 22, 30) PAIRS(3, 7, 15, 23, 31)
#endif

/* `halves` counts 4 bytes. A whole tile takes two steps a turn, and enters at the second if their
 * number is odd. Each smaller one has a loop of its own. */
#define TILE_LOOPS(whole, smaller, START, STEP, HALF)                                              \
    "mov x9, %[weights]\n mov x10, %[panel]\n" START "lsr x11, %[halves], #1\n"                    \
    "cmp %[pixels], #" whole "\n b.ge 4f\n"                                                        \
    ".irp pixels, " smaller "\n"                                                                   \
    "cmp %[pixels], #\\pixels\n b.ne 3f\n cbz x11, 2f\n"                                           \
    "1:" STEP "subs x11, x11, #1\n b.ne 1b\n"                                                      \
    "2: tbz %[halves], #0, 8f\n" HALF "b 8f\n 3:\n"                                                \
    ".endr\n"                                                                                      \
    ".irp pixels, " whole "\n"                                                                     \
    "4: tbnz x11, #0, 6f\n cbz x11, 7f\n"                                                          \
    "5:" STEP "6:" STEP "subs x11, x11, #2\n b.gt 5b\n"                                            \
    "7: tbz %[halves], #0, 8f\n" HALF                                                              \
    ".endr\n 8:\n"

#define EACH_SUM(F)                                                                                \
    F(8) F(9) F(10) F(11) F(12) F(13) F(14) F(15) F(16) F(17) F(18) F(19) F(20) F(21) F(22) F(23)  \
    F(24) F(25) F(26) F(27) F(28) F(29) F(30)
#define DECLARE_SUM(n) register Ints sum##n __asm__("v" #n);
#define OUTPUT_SUM(n) "=w"(sum##n),
#define KEEP_SUM(n) sums[(n - 8) / 4][n % 4] = sum##n;

/* A macro, since `vectors` must be a constant even without optimization. */
#define MULTIPLY_BY(count, text)                                                                   \
    __asm__ volatile(text : EACH_SUM(OUTPUT_SUM) "=w"(sum31)                                       \
            : [vectors] "i"(count), [pixels] "r"(pixels), [halves] "r"(halves),                    \
              [panel] "r"(panel), [weights] "r"(weights), [initial] "r"(initial)                   \
            : "x9", "x10", "x11", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "cc", "memory")
#define MULTIPLY(...)                                                                              \
    if (vectors == 4) MULTIPLY_BY(4, TILE_LOOPS(__VA_ARGS__));                                     \
    else if (vectors == 3) MULTIPLY_BY(3, TILE_LOOPS(__VA_ARGS__));                                \
    else if (vectors == 2) MULTIPLY_BY(2, TILE_LOOPS(__VA_ARGS__));                                \
    else MULTIPLY_BY(1, TILE_LOOPS(__VA_ARGS__))

enum { OF_BYTES, OF_INT16, OF_FLOATS };

/* The sums of a tile's first `pixels` pixels, or of all if it has fewer. The rest mean nothing. */
INLINE void multiply_panel(const uint8_t *panel, const uint8_t *weights, const void *initial,
                           ptrdiff_t halves, ptrdiff_t pixels, int vectors, int kind,
                           Ints (*sums)[4]) {
    EACH_SUM(DECLARE_SUM) DECLARE_SUM(31)
    if (kind == OF_FLOATS) {
        MULTIPLY("6", "1, 2, 3, 4, 5", START_SIX_SUMS, FLOAT_STEP, FLOAT_HALF);
    } else if (kind == OF_INT16) {
        MULTIPLY("6", "1, 2, 3, 4, 5", START_SIX_SUMS, INT16_STEP, INT16_HALF);
    } else {
#if BYTE_RUN == 2
        MULTIPLY("4", "1, 2, 3", START_BYTES, BYTE_STEP, "");
#else
        MULTIPLY("6", "1, 2, 3, 4, 5", START_BYTES, BYTE_STEP, "");
#endif
    }
    EACH_SUM(KEEP_SUM) KEEP_SUM(31)
    if (kind != OF_BYTES || BYTE_RUN != 8) return;
    UNROLL for (int pixel = 0; pixel < TILE_PIXELS; pixel += 2) {
        Ints pairs[8];
        UNROLL for (int at = 0; at < 8; at++) pairs[at] = sums[pixel + at / 4][at % 4];
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[pixel][v] = zip_low64(pairs[2 * v], pairs[2 * v + 1]);
            sums[pixel + 1][v] = zip_high64(pairs[2 * v], pairs[2 * v + 1]);
        }
    }
}
