/* The 512-bit operations, which need no VNNI: all but the dot products. */
#include <immintrin.h>

#define VECTOR_BYTES 64
#include "vector.h"

#define BLOCK_VECTORS 4
#define BLOCK_PIXELS(vectors) ((vectors) == 4 ? 6 : 8)
#define PIXEL_VECTORS 4

#define BINARY(name, intrinsic) \
    INLINE Ints name(Ints a, Ints b) { return (Ints)intrinsic((__m512i)a, (__m512i)b); }
BINARY(zip_low8, _mm512_unpacklo_epi8)
BINARY(zip_high8, _mm512_unpackhi_epi8)
BINARY(zip_low16, _mm512_unpacklo_epi16)
BINARY(zip_high16, _mm512_unpackhi_epi16)
BINARY(zip_low32, _mm512_unpacklo_epi32)
BINARY(zip_high32, _mm512_unpackhi_epi32)
BINARY(pack_int16, _mm512_packs_epi32)
BINARY(pack_bytes, _mm512_packus_epi16)
BINARY(add_saturated16, _mm512_adds_epi16)
BINARY(min_bytes, _mm512_min_epu8)
BINARY(max_bytes, _mm512_max_epu8)
BINARY(multiply_even, _mm512_mul_epi32)

INLINE Ints odd_ints(Ints value) { return (Ints)_mm512_shuffle_epi32((__m512i)value, 0xF5); }

INLINE Ints high_halves(Longs even, Longs odd) {
    return (Ints)_mm512_mask_shuffle_epi32((__m512i)odd, 0x5555, (__m512i)even, 0xF5);
}

INLINE Ints gather_quads(Ints value) {
    Ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (Ints)_mm512_permutexvar_epi32((__m512i)order, (__m512i)value);
}

INLINE Ints scatter_quads(Ints value) { return gather_quads(value); }

INLINE Ints halves_in_order(Ints value) {
    return (Ints)_mm512_permutexvar_epi64((__m512i)(Longs){0, 2, 4, 6, 1, 3, 5, 7}, (__m512i)value);
}

INLINE Ints widen_half(const uint8_t *address) {
    return (Ints)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *)address));
}

/* Each lane from an address of its own. */
INLINE Ints load_lanes(const uint8_t *address, ptrdiff_t stride) {
    __m512i all = _mm512_castsi128_si512(_mm_loadu_epi8(address));
    all = _mm512_inserti32x4(all, _mm_loadu_epi8(address + stride), 1);
    all = _mm512_inserti32x4(all, _mm_loadu_epi8(address + 2 * stride), 2);
    return (Ints)_mm512_inserti32x4(all, _mm_loadu_epi8(address + 3 * stride), 3);
}

INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Floats square_root(Floats x) { return _mm512_sqrt_ps(x); }
INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return _mm512_min_ps(a, b); }

INLINE Ints nearest_ints(Floats x) { return (Ints)_mm512_cvtps_epi32(x); }

INLINE Ints scale_and_round(Ints sum, Floats scale, Floats offset) {
    return (Ints)_mm512_cvtps_epi32(
        _mm512_fmadd_ps(_mm512_cvtepi32_ps((__m512i)sum), scale, offset));
}

INLINE Ints load_some(const uint8_t *address, ptrdiff_t count) {
    return (Ints)_mm512_maskz_loadu_epi8(_bzhi_u64(~0ull, count), address);
}

INLINE void store_some(uint8_t *address, Ints value, int first, ptrdiff_t count) {
    if (__builtin_constant_p(count) && count % 16 == 0 && count != 48) {
        __m512i all = (__m512i)value;
        if (count == 64) store(address, value);
        else if (count == 32 && first == 0)
            _mm256_storeu_epi8(address, _mm512_castsi512_si256(all));
        else if (count == 32) _mm256_storeu_epi8(address, _mm512_extracti64x4_epi64(all, 1));
        else if (first == 0) _mm_storeu_epi8(address, _mm512_castsi512_si128(all));
        else if (first == 16) _mm_storeu_epi8(address, _mm512_extracti32x4_epi32(all, 1));
        else if (first == 32) _mm_storeu_epi8(address, _mm512_extracti32x4_epi32(all, 2));
        else _mm_storeu_epi8(address, _mm512_extracti32x4_epi32(all, 3));
        return;
    }
    _mm512_mask_storeu_epi8(address - first, _bzhi_u64(~0ull, count) << first, (__m512i)value);
}

/* The int16 that holds the entry for each int16's low byte. Byte permutes would need VBMI, which
 * the first CPUs with VNNI lack. */
INLINE Uint16s entry_pairs(Uint16s indices, const uint8_t *table) {
    __m512i pairs = (__m512i)(indices >> 1);
    __m512i low = _mm512_permutex2var_epi16((__m512i)load(table), pairs, (__m512i)load(table + 64));
    __m512i high =
        _mm512_permutex2var_epi16((__m512i)load(table + 128), pairs, (__m512i)load(table + 192));
    __mmask32 is_high = _mm512_test_epi16_mask((__m512i)indices, _mm512_set1_epi16(128));
    return (Uint16s)_mm512_mask_blend_epi16(is_high, low, high);
}

INLINE Ints look_up_bytes(Ints value, const uint8_t *table) {
    Uint16s even = (Uint16s)value, odd = even >> 8;
    even = entry_pairs(even, table) >> ((even & 1) << 3);
    odd = entry_pairs(odd, table) << ((~odd & 1) << 3);
    return choose(splat16(255), (Ints)even, (Ints)odd);
}

INLINE Bytes16 pick16(const uint8_t *address, const uint8_t *picks) {
    return (Bytes16)_mm_shuffle_epi8(_mm_loadu_epi8(address), _mm_loadu_epi8(picks));
}
