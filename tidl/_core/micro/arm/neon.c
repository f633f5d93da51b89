/* Any 64-bit Arm, such as Cortex-A53 and A72. The other two sets take most of theirs from it. */
#if defined(__aarch64__)
#define TARGET
#include "neon_vector.h"

#define BYTE_RUN 2
/* Multiplies want both sides signed, so activations lose 128 and the planner makes up for it. */
#define INPUT_OFFSET 128

INLINE Ints dot_bytes(Ints sum, Ints activations, Ints weights) {
    const int8x16_t a = (int8x16_t)(activations ^ splat8(128)), b = (int8x16_t)weights;
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
    const int32x4_t high = vpaddlq_s16(vmull_high_s8(a, b));
    return (Ints)((Wrapping)sum + (Wrapping)vpaddq_s32(low, high));
}

/* For sparse.h. Widening each row where it lies takes half the instructions of interleaving. */
#define HAS_DOT_ROWS
INLINE void add_row(Ints *sums, Ints row, int16x8_t weight) {
    const uint8x16_t bytes = (uint8x16_t)row, offset = vdupq_n_u8(128);
    const int16x8_t halves[] = {(int16x8_t)vsubl_u8(vget_low_u8(bytes), vget_low_u8(offset)),
                                (int16x8_t)vsubl_high_u8(bytes, offset)};
    UNROLL for (int k = 0; k < 4; k += 2) {
        /* An array's elements as operands would keep all of it in memory. */
        Ints low = sums[k], high = sums[k + 1];
        __asm__("smlal %0.4s, %2.4h, %3.4h\n smlal2 %1.4s, %2.8h, %3.8h"
                : "+&w"(low), "+w"(high) : "w"(halves[k / 2]), "w"(weight));
        sums[k] = low, sums[k + 1] = high;
    }
}

INLINE void dot_rows(Ints *sums, Ints a, Ints b, Ints c, Ints d, Ints weights) {
    const Int16s wide = (Int16s)vmovl_s8(vget_low_s8((int8x16_t)weights));
    const Ints rows[] = {a, b, c, d};
    UNROLL for (int tap = 0; tap < 4; tap++) add_row(sums, rows[tap], vdupq_n_s16(wide[tap]));
}

#include "all_microkernels.h"

static int is_usable(void) { return 1; }

/* The cycles are counted for Cortex-A72, which has two pipes and multiplies in one. A dense step
 * takes 4 there and 6 on A53. None was timed. */
const IsaDescriptor tidl_neon = {
    .name = "neon", .input_offset = INPUT_OFFSET, .byte_run = BYTE_RUN, .widens = 1,
    .byte_cycles = 3.5, .int16_cycles = 2.1, .dense_cycles = 5.0, .gather = gather,
    ALL_MICROKERNELS};
#endif
