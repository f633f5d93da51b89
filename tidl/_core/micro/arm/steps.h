/* The assembly of one step of a tile. It uses up to all 32 registers, so C would spill.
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
#define SMLAL_LOW(p, sum, seen, half, weights, k)                                                  \
    IF_PIXEL(p, "smlal v" #sum ".4s, v" #weights ".4h, v" #seen ".h[4 * " #half " + " #k "]\n")
#define SMLAL_HIGH(p, sum, seen, half, weights, k)                                                 \
    IF_PIXEL(p, "smlal2 v" #sum ".4s, v" #weights ".8h, v" #seen ".h[4 * " #half " + " #k "]\n")
#define LOAD_INT16(v, first, second)                                                               \
    IF("%c[vectors] == 1 + " #v, "ld2 {v" #first ".4h-v" #second ".4h}, [x9], #16\n")              \
    IF("%c[vectors] > 1 + " #v, "ld2 {v" #first ".8h-v" #second ".8h}, [x9], #32\n")
#define INT16_AT(k, next)                                                                          \
    LOAD_INT16(0, 4, 5) LOAD_INT16(2, 6, 7)                                                        \
    VECTOR_0(SMLAL_LOW, 4, k) VECTOR_1(SMLAL_HIGH, 4, k)                                           \
    VECTOR_0(SMLAL_LOW, 5, next) VECTOR_1(SMLAL_HIGH, 5, next)                                     \
    VECTOR_2(SMLAL_LOW, 6, k) VECTOR_3(SMLAL_HIGH, 6, k)                                           \
    VECTOR_2(SMLAL_LOW, 7, next) VECTOR_3(SMLAL_HIGH, 7, next)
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
#define FOUR_SUMS(a, b, c, d) EACH_VECTOR(SADALP, a, b, c, d, )
#define WIDEN_PIXEL(p, seen, next, sums, ...)                                                      \
    IF_PIXEL(p, EACH_VECTOR(SMULL, __VA_ARGS__, seen) EACH_VECTOR(SMLAL2, __VA_ARGS__, next)       \
                FOUR_SUMS sums)
#define WIDEN_HALVES(p, first, second, ...)                                                        \
    IF_PIXEL(p, "ld4r {v0.8h-v3.8h}, [x10], #8\n")                                                 \
    WIDEN_PIXEL(p, 0, 1, first, __VA_ARGS__) WIDEN_PIXEL(p + 1, 2, 3, second, __VA_ARGS__)
#define WIDEN_TWO(...)                                                                             \
    WIDEN_HALVES(__VA_ARGS__, 24, 26, 28, 30) WIDEN_HALVES(__VA_ARGS__, 25, 27, 29, 31)
#define START_BYTES START_SUMS
#define BYTE_STEP                                                                                  \
    LOAD_TWO_VECTORS(0, 24, 25, 27) LOAD_TWO_VECTORS(2, 28, 29, 31)                                \
    WIDEN_TWO(0, (8, 9, 10, 11), (12, 13, 14, 15))                                                 \
    WIDEN_TWO(2, (16, 17, 18, 19), (20, 21, 22, 23)) IF("\\pixels < 3", "add x10, x10, #16\n")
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
