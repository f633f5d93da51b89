/* The operations that every 64-bit Arm has: all but `dot_bytes`. */
#include <arm_neon.h>

#if !defined(__clang__)
/* These move work ahead or behind until sums spill. The last repeats the build's own flag. */
#pragma GCC optimize("no-schedule-insns", "no-tree-ter", "fp-contract=off")
#endif

#define VECTOR_BYTES 16
#include "vector.h"
#include "unmasked.h"
#include "platform.h"

#define NEON
#define BLOCK_VECTORS 4
#define BLOCK_PIXELS(vectors) 4
#define PIXEL_VECTORS 4

#define BINARY(name, intrinsic, Type)                                                              \
    INLINE Ints name(Ints a, Ints b) { return (Ints)intrinsic((Type)a, (Type)b); }
BINARY(zip_low8, vzip1q_u8, uint8x16_t)
BINARY(zip_high8, vzip2q_u8, uint8x16_t)
BINARY(zip_low16, vzip1q_u16, uint16x8_t)
BINARY(zip_high16, vzip2q_u16, uint16x8_t)
BINARY(zip_low32, vzip1q_u32, uint32x4_t)
BINARY(zip_low64, vzip1q_u64, uint64x2_t)
BINARY(zip_high64, vzip2q_u64, uint64x2_t)
BINARY(add_saturated16, vqaddq_s16, int16x8_t)
BINARY(min_bytes, vminq_u8, uint8x16_t)
BINARY(max_bytes, vmaxq_u8, uint8x16_t)

INLINE Ints dot_int16(Ints sum, Ints a, Ints b) {
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    int32x4_t high = vmull_high_s16((int16x8_t)a, (int16x8_t)b);
    return (Ints)((Wrapping)sum + (Wrapping)vpaddq_s32(low, high));
}

/* The sums of elementwise.h, for which Arm need not interleave its two inputs. */
INLINE void combine_widely(Ints x, Ints y, int first, int second, Ints initial, int multiplies,
                           Ints *sums) {
    UNROLL for (int half = 0; half < 2; half++) {
        int16x8_t a = (int16x8_t)(half ? zip_high8(x, splat(0)) : zip_low8(x, splat(0)));
        int16x8_t b = (int16x8_t)(half ? zip_high8(y, splat(0)) : zip_low8(y, splat(0)));
        int32x4_t low = (int32x4_t)initial, high = low;
        if (multiplies) {
            a -= (int16_t)first, b -= (int16_t)second;
            low = vmlal_s16(low, vget_low_s16(a), vget_low_s16(b));
            high = vmlal_high_s16(high, a, b);
        } else {
            low = vmlal_n_s16(vmlal_n_s16(low, vget_low_s16(a), first), vget_low_s16(b), second);
            high = vmlal_high_n_s16(vmlal_high_n_s16(high, a, first), b, second);
        }
        sums[2 * half] = (Ints)low, sums[2 * half + 1] = (Ints)high;
    }
}

INLINE Ints pack_int16(Ints a, Ints b) {
    return (Ints)vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b);
}

INLINE Ints pack_bytes(Ints a, Ints b) {
    return (Ints)vqmovun_high_s16(vqmovun_s16((int16x8_t)a), (int16x8_t)b);
}

INLINE Ints pack_low_bytes(Ints a) {
    return (Ints)vcombine_u8(vqmovun_s16((int16x8_t)a), vdup_n_u8(0));
}

INLINE void store_words(uint8_t *address, Ints value, int count) {
    const uint64_t pair = ((Longs)value)[0];
    const int32_t odd = value[(count - 1) & 2];
    if (count == 4) store(address, value);
    if (count == 2 || count == 3) memcpy(address, &pair, 8);
    if (count % 2) memcpy(address + 4 * (count - 1), &odd, 4);
}

/* Fewer than 16 bytes. Most layers that end in such a vector have 8. */
INLINE void store_few(uint8_t *address, Ints value, int count) {
    if (count == 8) store_words(address, value, 2);
    else store_some(address, value, 0, count);
}

INLINE Ints gather_quads(Ints value) { return value; }
INLINE Ints scatter_quads(Ints value) { return value; }
INLINE Ints widen_half(const uint8_t *address) { return (Ints)vmovl_u8(vld1_u8(address)); }

INLINE Floats fused(Floats a, Floats b, Floats c) {
    return (Floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

INLINE Floats square_root(Floats x) { return (Floats)vsqrtq_f32((float32x4_t)x); }

/* Arm's own maximum and minimum treat zeros and NaN otherwise. */
#define A_IF_GREATER(name, left, right)                                                            \
    INLINE Floats name(Floats a, Floats b) {                                                       \
        Ints mask;                                                                                 \
        __asm__("fcmgt %1.4s, %" #left ".4s, %" #right ".4s\n bit %0.16b, %2.16b, %1.16b"          \
                : "+w"(b), "=&w"(mask) : "w"(a));                                                  \
        return b;                                                                                  \
    }
A_IF_GREATER(larger, 2, 0)
A_IF_GREATER(smaller, 0, 2)

INLINE Ints look_up_bytes(Ints value, const uint8_t *table) {
    uint8x16_t found = vqtbl4q_u8(vld1q_u8_x4(table), (uint8x16_t)value);
    UNROLL for (int first = 64; first < 256; first += 64)
        found = vqtbx4q_u8(found, vld1q_u8_x4(table + first), (uint8x16_t)(value ^ splat8(first)));
    return (Ints)found;
}

INLINE Bytes16 pick16(const uint8_t *address, const uint8_t *picks) {
    return (Bytes16)vqtbl1q_u8(vld1q_u8(address), vld1q_u8(picks));
}
