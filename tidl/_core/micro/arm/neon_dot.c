/* With dot products, as Cortex-A55 and A76 have them. */
#if defined(__aarch64__)
#if defined(__clang__)
#define TARGET __attribute__((target("dotprod")))
#else
#define TARGET __attribute__((target("arch=armv8.2-a+dotprod")))
#endif
#include "neon_vector.h"

#define BYTE_RUN 4
#define DOT "sdot"
/* sdot wants both sides signed, so activations lose 128 and the planner makes up for it. */
#define INPUT_OFFSET 128

INLINE Ints dot_bytes(Ints sum, Ints activations, Ints weights) {
    activations ^= splat8(128);
    __asm__(DOT " %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(activations), "w"(weights));
    return sum;
}

#include "all_microkernels.h"

static int is_usable(void) { return cpu_features() & CPU_NEON_DOT; }

/* The cycles are counted for Cortex-A76, at two instructions a cycle. None was timed. */
EXTEND_NEON(tidl_neon_dot, "neon_dot", 1.0, 1.1)
#endif
