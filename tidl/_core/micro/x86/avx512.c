#if defined(__x86_64__)
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,bmi2")))
#include "avx512_vector.h"

BINARY(multiply_int16, _mm512_madd_epi16)
BINARY(multiply_bytes, _mm512_maddubs_epi16)
#include "paired_products.h"

#include "all_microkernels.h"
#include "platform.h"

static int is_usable(void) { return cpu_features() & CPU_AVX512; }

/* The cycles are estimates: three instructions and two, at two a cycle. */
const IsaDescriptor tidl_avx512 = {
    .name = "avx512", .byte_cycles = 1.5, .int16_cycles = 1.0, ALL_MICROKERNELS};
#endif
