/* With matrix multiplies, as Cortex-A710 and Graviton 3 have them. usmmla and usdot take unsigned
 * activations as they are. */
#if defined(__aarch64__)
#if defined(__clang__)
#define TARGET __attribute__((target("i8mm")))
#else
#define TARGET __attribute__((target("arch=armv8.2-a+i8mm")))
#endif
#include "neon_vector.h"

#define BYTE_RUN 8
#define DOT "usdot"
#define INPUT_OFFSET 0

INLINE Ints dot_bytes(Ints sum, Ints activations, Ints weights) {
    __asm__(DOT " %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(activations), "w"(weights));
    return sum;
}

#include "all_microkernels.h"

static int is_usable(void) { return cpu_features() & CPU_NEON_I8MM; }

/* The cycles are counted for Cortex-A710, at two instructions a cycle. None was timed. */
EXTEND_NEON(tidl_neon_i8mm, "neon_i8mm", 0.5, 0.55)
#endif
