#if defined(__x86_64__)
#define TARGET __attribute__((target("avx2,fma,avxvnni")))
#include "avx2_vector.h"

INLINE Ints dot_bytes(Ints sum, Ints activations, Ints weights) {
    return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)activations, (__m256i)weights);
}

INLINE Ints dot_int16(Ints sum, Ints a, Ints b) {
    return (Ints)_mm256_dpwssd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
}

#include "all_microkernels.h"
#include "platform.h"

static int is_usable(void) { return cpu_features() & CPU_AVX_VNNI; }

/* The cycles are estimates: one instruction, at two a cycle. */
const IsaDescriptor tidl_avx_vnni = {
    .name = "avx_vnni", .byte_cycles = 0.5, .int16_cycles = 0.5, ALL_MICROKERNELS};
#endif
