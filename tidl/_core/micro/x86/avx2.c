#if defined(__x86_64__)
#define TARGET __attribute__((target("avx2,fma")))
#include "avx2_vector.h"

BINARY(multiply_int16, _mm256_madd_epi16)
BINARY(multiply_bytes, _mm256_maddubs_epi16)
#include "paired_products.h"

#include "all_microkernels.h"
#include "platform.h"

static int is_usable(void) { return cpu_features() & CPU_AVX2; }

/* The cycles are estimates: three instructions and two, at 0.3 each. */
const IsaDescriptor tidl_avx2 = {
    .name = "avx2", .byte_cycles = 0.9, .int16_cycles = 0.6, ALL_MICROKERNELS};
#endif
