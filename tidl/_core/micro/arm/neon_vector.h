/* The operations that every 64-bit Arm has: all but `dot_bytes`. */
#include <arm_neon.h>

#if !defined(__clang__)
/* These move work ahead or behind until sums spill. The last repeats the build's own flag. */
#pragma GCC optimize("no-schedule-insns", "no-tree-ter", "fp-contract=off")
#endif

#define NEON
#define VECTOR_BYTES 16
#include "vector.h"
#include "unmasked.h"
#include "platform.h"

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
BINARY(zip_high32, vzip2q_u32, uint32x4_t)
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

/* Fewer than 16 bytes, most often 8. A call here would make the loop around it spill. */
INLINE void store_few(uint8_t *address, Ints value, int count) {
    uint64_t rest = ((Longs)value)[0];
    if (count & 8) {
        memcpy(address, &rest, 8);
        if (count == 8) return;
        address += 8, rest = ((Longs)value)[1];
    }
    if (count & 4) memcpy(address, &rest, 4), address += 4, rest >>= 32;
    if (count & 2) memcpy(address, &rest, 2), address += 2, rest >>= 16;
    if (count & 1) *address = rest;
}

INLINE Ints gather_quads(Ints value) { return value; }
INLINE Ints scatter_quads(Ints value) { return value; }
INLINE Ints widen_half(const uint8_t *address) { return (Ints)vmovl_u8(vld1_u8(address)); }

INLINE Floats fused(Floats a, Floats b, Floats c) {
    return (Floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

INLINE Ints nearest_ints(Floats x) { return (Ints)vcvtnq_s32_f32((float32x4_t)x); }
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

/* For movement.h: maps as many runs of 64 bytes as fit, and gives their length. */
INLINE ptrdiff_t map_lines(const uint8_t *source, uint8_t *target, ptrdiff_t length, Ints flip,
                           const uint8_t *table, int has_table) {
    ptrdiff_t lines = length / 64;
    if (!lines) return 0;
#define FOUR(op, with)                                                                             \
    op " v4.16b, " with ", v0.16b\n" op " v5.16b, " with ", v1.16b\n"                              \
    op " v6.16b, " with ", v2.16b\n" op " v7.16b, " with ", v3.16b\n"
#define NEXT_QUARTER ".irp v, v0, v1, v2, v3\n sub \\v\\().16b, \\v\\().16b, %[by].16b\n .endr\n"
#define MAP(start, body, operand, ...)                                                             \
    __asm__ volatile(start "1: ld1 {v0.16b-v3.16b}, [%0], #64\n" body                              \
                     "st1 {v4.16b-v7.16b}, [%1], #64\n subs %2, %2, #1\n b.ne 1b"                  \
                     : "+r"(source), "+r"(target), "+r"(lines), "+r"(table) : [by] "w"(operand)    \
                     : "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "cc", __VA_ARGS__)
    if (has_table)
        MAP("ld1 {v16.16b-v19.16b}, [%3], #64\n ld1 {v20.16b-v23.16b}, [%3], #64\n"
            "ld1 {v24.16b-v27.16b}, [%3], #64\n ld1 {v28.16b-v31.16b}, [%3]\n",
            FOUR("tbl", "{v16.16b-v19.16b}") NEXT_QUARTER FOUR("tbx", "{v20.16b-v23.16b}")
            NEXT_QUARTER FOUR("tbx", "{v24.16b-v27.16b}") NEXT_QUARTER
            FOUR("tbx", "{v28.16b-v31.16b}"), splat8(64), "v16", "v17", "v18", "v19", "v20", "v21",
            "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31", "memory");
    else MAP("", FOUR("eor", "%[by].16b"), flip, "memory");
    return length & -64;
}

INLINE Bytes16 pick16(const uint8_t *address, const uint8_t *picks) {
    return (Bytes16)vqtbl1q_u8(vld1q_u8(address), vld1q_u8(picks));
}
