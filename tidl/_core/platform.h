/* All that _core asks of the operating system and the CPU. A port rewrites this file alone.
 *
 * Every extension compiles its own copy, so it holds no state: platform.pyx owns that.
 */
#ifndef TIDL_PLATFORM_H
#define TIDL_PLATFORM_H
#include <stdbool.h>
#include <stdint.h>

/* Each stands for all that its instruction set needs, the system's support included. */
enum { CPU_AVX2 = 1, CPU_AVX_VNNI = 2, CPU_AVX512 = 4, CPU_AVX512_VNNI = 8, CPU_NEON_DOT = 16 };

#if defined(__x86_64__)
#include <cpuid.h>
#define HAS_ALL(word, bits) (((word) & (bits)) == (bits))

/* Not __builtin_cpu_supports, which is always false without its compiler's start-up code. */
static inline unsigned cpu_features(void) {
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xE6 };
    unsigned basic = 0, wide = 0, vnni = 0, later = 0, saved, unused;
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    __get_cpuid_count(7, 0, &unused, &wide, &vnni, &unused);
    __get_cpuid_count(7, 1, &later, &unused, &unused, &unused);
    if (!HAS_ALL(basic, bit_OSXSAVE | bit_AVX | bit_FMA) || !(wide & bit_AVX2)) return 0;
    /* The registers that the system saves when it switches threads. */
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    if (!HAS_ALL(saved, SAVES_YMM)) return 0;
    unsigned found = CPU_AVX2 | (later & bit_AVXVNNI ? CPU_AVX_VNNI : 0);
    unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL | bit_BMI2;
    if (!HAS_ALL(saved, SAVES_ZMM) || !HAS_ALL(wide, avx512)) return found;
    return found | CPU_AVX512 | (vnni & bit_AVX512VNNI ? CPU_AVX512_VNNI : 0);
}
#elif defined(__aarch64__)
#include <sys/auxv.h>
static inline unsigned cpu_features(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? CPU_NEON_DOT : 0;
}
#endif
#endif
