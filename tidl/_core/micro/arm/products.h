/* The loops that multiply a tile's panel by a block's weights. */
#include "steps.h"

#include "steps_in_order.h"

/* `halves` counts 4 bytes, and its bit 32 asks for the in-order loop, which leaves the last steps
 * to the other. A whole tile takes two steps a turn, and enters at the second if their number is
 * odd. Each smaller one has a loop of its own. */
#define TILE_LOOPS(whole, smaller, START, STEP, HALF, IN_ORDER)                                    \
    "mov x9, %[weights]\n mov x10, %[panel]\n" START "lsr w11, %w[halves], #1\n"                   \
    "cmp %[pixels], #" whole "\n b.ge 4f\n"                                                        \
    ".irp pixels, " smaller "\n"                                                                   \
    "cmp %[pixels], #\\pixels\n b.ne 3f\n cbz x11, 2f\n"                                           \
    "1:\n" STEP "subs x11, x11, #1\n b.ne 1b\n"                                                    \
    "2: tbz %[halves], #0, 8f\n" HALF "b 8f\n 3:\n"                                                \
    ".endr\n"                                                                                      \
    ".irp pixels, " whole "\n"                                                                     \
    IF_VECTOR(3, "10:\n" IN_ORDER)                                                                 \
    "4:\n" IF_VECTOR(3, "tbnz %[halves], #32, 10b\n")                                              \
    "11: tbnz x11, #0, 6f\n cbz x11, 7f\n"                                                         \
    "5:\n" STEP "6:\n" STEP "subs x11, x11, #2\n b.gt 5b\n"                                        \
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
            : "x9", "x10", "x11", "x12", "x13", "x14", "v0", "v1", "v2", "v3", "v4", "v5", "v6",   \
              "v7", "cc", "memory")
#define MULTIPLY(...)                                                                              \
    if (vectors == 4) MULTIPLY_BY(4, TILE_LOOPS(__VA_ARGS__));                                     \
    else if (vectors == 3) MULTIPLY_BY(3, TILE_LOOPS(__VA_ARGS__));                                \
    else if (vectors == 2) MULTIPLY_BY(2, TILE_LOOPS(__VA_ARGS__));                                \
    else MULTIPLY_BY(1, TILE_LOOPS(__VA_ARGS__))

enum { OF_BYTES, OF_INT16, OF_FLOATS };

/* The sums of a tile's first `pixels` pixels, or of all if it has fewer. The rest mean nothing. */
INLINE void multiply_panel(const uint8_t *panel, const uint8_t *weights, const void *initial,
                           ptrdiff_t halves, ptrdiff_t pixels, int vectors, int kind,
                           int in_order, Ints (*sums)[4]) {
    halves |= (ptrdiff_t)in_order << 32;
    EACH_SUM(DECLARE_SUM) DECLARE_SUM(31)
    if (kind == OF_FLOATS) {
        MULTIPLY("6", "1, 2, 3, 4, 5", START_SIX_SUMS, FLOAT_STEP, FLOAT_HALF, FLOATS_IN_ORDER);
    } else if (kind == OF_INT16) {
        MULTIPLY("6", "1, 2, 3, 4, 5", START_SIX_SUMS, INT16_STEP, INT16_HALF, INT16_IN_ORDER);
    } else {
#if BYTE_RUN == 2
        MULTIPLY("4", "1, 2, 3", START_BYTES, BYTE_STEP, "", BYTES_IN_ORDER);
#else
        MULTIPLY("6", "1, 2, 3, 4, 5", START_BYTES, BYTE_STEP, "", BYTES_IN_ORDER);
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
