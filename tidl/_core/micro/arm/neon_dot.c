#if defined(__aarch64__)
#if defined(__clang__)
#define TARGET __attribute__((target("dotprod")))
#else
#define TARGET __attribute__((target("arch=armv8.2-a+dotprod")))
#endif
#include <arm_neon.h>

#define VECTOR_BYTES 16
#include "vector.h"
#include "unmasked.h"

#define BLOCK_VECTORS 4
#define BLOCK_PIXELS(vectors) ((vectors) == 4 ? 6 : 8)
#define PIXEL_VECTORS 4

#define BINARY(name, intrinsic, Type) \
    INLINE Ints name(Ints a, Ints b) { return (Ints)intrinsic((Type)a, (Type)b); }
BINARY(zip_low8, vzip1q_u8, uint8x16_t)
BINARY(zip_high8, vzip2q_u8, uint8x16_t)
BINARY(zip_low16, vzip1q_u16, uint16x8_t)
BINARY(zip_high16, vzip2q_u16, uint16x8_t)
BINARY(add_saturated16, vqaddq_s16, int16x8_t)
BINARY(min_bytes, vminq_u8, uint8x16_t)
BINARY(max_bytes, vmaxq_u8, uint8x16_t)

/* sdot wants both sides signed, so activations lose 128 and the planner makes up for it. */
INLINE Ints dot_bytes(Ints sum, Ints activations, Ints weights) {
    return (Ints)vdotq_s32((int32x4_t)sum, (int8x16_t)(activations ^ splat8(128)),
                           (int8x16_t)weights);
}

INLINE Ints dot_int16(Ints sum, Ints a, Ints b) {
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    int32x4_t high = vmull_high_s16((int16x8_t)a, (int16x8_t)b);
    return (Ints)((Wrapping)sum + (Wrapping)vpaddq_s32(low, high));
}

INLINE Ints pack_int16(Ints a, Ints b) {
    return (Ints)vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b);
}

INLINE Ints pack_bytes(Ints a, Ints b) {
    return (Ints)vqmovun_high_s16(vqmovun_s16((int16x8_t)a), (int16x8_t)b);
}

INLINE Ints multiply_even(Ints a, Ints b) {
    return (Ints)vmull_s32(vmovn_s64((int64x2_t)a), vmovn_s64((int64x2_t)b));
}

INLINE Ints high_halves(Longs even, Longs odd) {
    return (Ints)vtrn2q_s32((int32x4_t)even, (int32x4_t)odd);
}

INLINE Ints odd_ints(Ints value) { return (Ints)((Longs)value >> 32); }
INLINE Ints gather_quads(Ints value) { return value; }
INLINE Ints scatter_quads(Ints value) { return value; }
INLINE Ints widen_half(const uint8_t *address) { return (Ints)vmovl_u8(vld1_u8(address)); }

INLINE Floats fused(Floats a, Floats b, Floats c) {
    return (Floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

INLINE Floats square_root(Floats x) { return (Floats)vsqrtq_f32((float32x4_t)x); }

/* Arm's own maximum and minimum treat zeros and NaN otherwise. */
INLINE Floats larger(Floats a, Floats b) { return (Floats)choose(a > b, (Ints)a, (Ints)b); }
INLINE Floats smaller(Floats a, Floats b) { return (Floats)choose(a < b, (Ints)a, (Ints)b); }

INLINE Ints scale_and_round(Ints sum, Floats scale, Floats offset) {
    float32x4_t real = vcvtq_f32_s32((int32x4_t)sum);
    return (Ints)vcvtnq_s32_f32(vfmaq_f32((float32x4_t)offset, real, (float32x4_t)scale));
}

INLINE Ints look_up_bytes(Ints value, const uint8_t *table) {
    uint8x16_t found = vdupq_n_u8(0);
    Bytes rest = (Bytes)value;
    UNROLL for (int quarter = 0; quarter < 4; quarter++, rest -= 64)
        found = vqtbx4q_u8(found, vld1q_u8_x4(table + 64 * quarter), (uint8x16_t)rest);
    return (Ints)found;
}

INLINE Bytes16 pick16(const uint8_t *address, const uint8_t *picks) {
    return (Bytes16)vqtbl1q_u8(vld1q_u8(address), vld1q_u8(picks));
}

#include "all_microkernels.h"
#include "platform.h"

static int is_usable(void) { return cpu_features() & CPU_NEON_DOT; }

/* The cycles are estimates, never timed on an Arm CPU. */
const IsaDescriptor tidl_neon_dot = {
    .name = "neon_dot", .input_offset = 128, .byte_cycles = 0.6, .int16_cycles = 2.0,
    ALL_MICROKERNELS};
#endif
