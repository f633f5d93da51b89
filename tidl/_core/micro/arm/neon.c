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

#include "all_microkernels.h"

static int is_usable(void) { return 1; }

/* The cycles are counted for Cortex-A72, which has two pipes and multiplies in one. A dense step
 * takes 4 there and 6 on A53. None was timed. */
const IsaDescriptor tidl_neon = {
    .name = "neon", .input_offset = INPUT_OFFSET, .byte_run = BYTE_RUN, .widens = 1,
    .byte_cycles = 3.5, .int16_cycles = 2.1, .dense_cycles = 5.0, .gather = gather,
    ALL_MICROKERNELS};
#endif
