/* The 256-bit operations that AVX2 and AVX-VNNI share: all but the dot products. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#include "vector.h"
#include "unmasked.h"

#define BLOCK_VECTORS 2
#define BLOCK_PIXELS(vectors) ((vectors) == 2 ? 6 : 8)
#define PIXEL_VECTORS 2

#define BINARY(name, intrinsic) \
    INLINE Ints name(Ints a, Ints b) { return (Ints)intrinsic((__m256i)a, (__m256i)b); }
BINARY(zip_low8, _mm256_unpacklo_epi8)
BINARY(zip_high8, _mm256_unpackhi_epi8)
BINARY(zip_low16, _mm256_unpacklo_epi16)
BINARY(zip_high16, _mm256_unpackhi_epi16)
BINARY(pack_int16, _mm256_packs_epi32)
BINARY(pack_bytes, _mm256_packus_epi16)
BINARY(add_saturated16, _mm256_adds_epi16)
BINARY(min_bytes, _mm256_min_epu8)
BINARY(max_bytes, _mm256_max_epu8)
BINARY(multiply_even, _mm256_mul_epi32)
BINARY(permute_ints, _mm256_permutevar8x32_epi32)

INLINE Ints odd_ints(Ints value) { return (Ints)_mm256_shuffle_epi32((__m256i)value, 0xF5); }

INLINE Ints high_halves(Longs even, Longs odd) {
    return (Ints)_mm256_blend_epi32((__m256i)odd_ints((Ints)even), (__m256i)odd, 0xAA);
}

INLINE Ints gather_quads(Ints value) { return permute_ints(value, (Ints){0, 4, 1, 5, 2, 6, 3, 7}); }
INLINE Ints scatter_quads(Ints value) {
    return permute_ints(value, (Ints){0, 2, 4, 6, 1, 3, 5, 7});
}

INLINE Ints halves_in_order(Ints value) {
    return (Ints)_mm256_permute4x64_epi64((__m256i)value, 0xD8);
}

INLINE __m128i load16(const uint8_t *address) { return _mm_loadu_si128((const __m128i *)address); }
INLINE Ints widen_half(const uint8_t *address) {
    return (Ints)_mm256_cvtepu8_epi16(load16(address));
}

INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats square_root(Floats x) { return _mm256_sqrt_ps(x); }
INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }

INLINE Ints nearest_ints(Floats x) { return (Ints)_mm256_cvtps_epi32(x); }

INLINE Ints scale_and_round(Ints sum, Floats scale, Floats offset) {
    return (Ints)_mm256_cvtps_epi32(
        _mm256_fmadd_ps(_mm256_cvtepi32_ps((__m256i)sum), scale, offset));
}

INLINE Ints look_up_bytes(Ints value, const uint8_t *table) {
    __m256i found = _mm256_setzero_si256();
    Bytes rest = (Bytes)value;
    UNROLL for (int row = 0; row < 16; row++, rest -= 16) {
        /* Indices past this row get their top bit set, and so give zero. */
        __m256i picks = _mm256_adds_epu8((__m256i)rest, _mm256_set1_epi8(0x70));
        found |= _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load16(table + 16 * row)), picks);
    }
    return (Ints)found;
}

INLINE Bytes16 pick16(const uint8_t *address, const uint8_t *picks) {
    return (Bytes16)_mm_shuffle_epi8(load16(address), load16(picks));
}
