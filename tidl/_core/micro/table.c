#include "microkernels.h"

extern const IsaDescriptor tidl_avx512_vnni, tidl_avx_vnni, tidl_avx512, tidl_avx2, tidl_neon,
    tidl_portable;
extern IsaDescriptor tidl_neon_i8mm, tidl_neon_dot;

const IsaDescriptor *const tidl_instruction_sets[] = {
#if defined(__x86_64__)
    &tidl_avx512_vnni,
    &tidl_avx_vnni,
    &tidl_avx512,
    &tidl_avx2,
#elif defined(__aarch64__)
    &tidl_neon_i8mm,
    &tidl_neon_dot,
    &tidl_neon,
#endif
    &tidl_portable,
    NULL,
};
