#if defined(__x86_64__)
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,bmi2")))
#include "avx512_vector.h"

INLINE Ints dot_bytes(Ints sum, Ints activations, Ints weights) {
    return (Ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)activations, (__m512i)weights);
}

INLINE Ints dot_int16(Ints sum, Ints a, Ints b) {
    return (Ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}

#include "all_microkernels.h"
#include "platform.h"

static int is_usable(void) { return cpu_features() & CPU_AVX512_VNNI; }

/* The cycles are estimates: one instruction, at two a cycle. */
const IsaDescriptor tidl_avx512_vnni = {
    .name = "avx512_vnni", .byte_cycles = 0.5, .int16_cycles = 0.5, ALL_MICROKERNELS};
#endif
