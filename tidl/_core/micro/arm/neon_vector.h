/* The operations that every 64-bit Arm has: all but `dot_bytes`. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#include "vector.h"
#include "unmasked.h"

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

/* One instruction. The compiler would rather keep a copy in registers that it does not have. */
INLINE void load_four(const void *address, Ints *four) {
    __asm__ volatile("" : "+r"(address));
    const int32x4x4_t loaded = vld1q_s32_x4(address);
    UNROLL for (int at = 0; at < 4; at++) four[at] = (Ints)loaded.val[at];
}

INLINE Floats fused(Floats a, Floats b, Floats c) {
    return (Floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

INLINE Floats square_root(Floats x) { return (Floats)vsqrtq_f32((float32x4_t)x); }

/* Arm's own maximum and minimum treat zeros and NaN otherwise. */
INLINE Floats larger(Floats a, Floats b) { return (Floats)choose(a > b, (Ints)a, (Ints)b); }
INLINE Floats smaller(Floats a, Floats b) { return (Floats)choose(a < b, (Ints)a, (Ints)b); }

INLINE Ints look_up_bytes(Ints value, const uint8_t *table) {
    uint8x16_t found = vqtbl4q_u8(vld1q_u8_x4(table), (uint8x16_t)value);
    UNROLL for (int first = 64; first < 256; first += 64)
        found = vqtbx4q_u8(found, vld1q_u8_x4(table + first), (uint8x16_t)(value ^ splat8(first)));
    return (Ints)found;
}

INLINE Bytes16 pick16(const uint8_t *address, const uint8_t *picks) {
    return (Bytes16)vqtbl1q_u8(vld1q_u8(address), vld1q_u8(picks));
}
