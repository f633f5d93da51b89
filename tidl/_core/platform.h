/* All that _core asks of the operating system and the CPU. A port rewrites this file alone.
 *
 * Every extension compiles its own copy, so it holds no state: platform.pyx owns that.
 */
#ifndef TIDL_PLATFORM_H
#define TIDL_PLATFORM_H
#include <linux/futex.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The one clock. It never steps back. */
static inline int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

typedef pthread_t Thread;
#define start_thread(thread, body, argument) (pthread_create(thread, NULL, body, argument) == 0)
#define join_thread(thread) pthread_join(thread, NULL)
#define yield_thread() sched_yield()
#define call_in_forked_child(function) pthread_atfork(NULL, NULL, function)

/* Sleeps if the low half of `word` is that of `seen`, for `longest` nanoseconds at most. It may
 * return early. Waking does not touch the word, which may have been freed. */
enum { FOREVER = -1, EVERYONE = INT32_MAX };
static inline void sleep_on(uint64_t* word, uint64_t seen, int64_t longest) {
    struct timespec span = {longest / 1000000000, longest % 1000000000};
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, seen, longest == FOREVER ? NULL : &span);
}
#define wake_on(word, sleepers) syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, sleepers)

#define atomic_get(word) __atomic_load_n(word, __ATOMIC_SEQ_CST)
#define atomic_set(word, value) __atomic_store_n(word, value, __ATOMIC_SEQ_CST)
#define atomic_add(word, change) __atomic_add_fetch(word, change, __ATOMIC_SEQ_CST)
#define atomic_or(word, bits) __atomic_or_fetch(word, bits, __ATOMIC_SEQ_CST)
#define atomic_swap_if(word, old, new) __sync_bool_compare_and_swap(word, old, new)

/* Both give NULL if the system refuses. Pages come zeroed. */
static inline void* allocate_aligned(size_t size, size_t alignment) {
    void* start;
    return posix_memalign(&start, alignment, size) ? NULL : start;
}
static inline void* map_pages(size_t size) {
    void* start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}
#define free_aligned(start) free(start)
#define unmap_pages(start, size) munmap(start, size)
#define prefer_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)

/* Each stands for all that its instruction set needs, the system's support included. */
enum { CPU_AVX2 = 1, CPU_AVX_VNNI = 2, CPU_AVX512 = 4, CPU_AVX512_VNNI = 8 };
enum { CPU_NEON_DOT = 16, CPU_NEON_I8MM = 32, CPU_IN_ORDER = 64 };

/* A thread's float control, which other libraries change, is STANDARD_FLOATS when it rounds to
 * nearest and keeps denormals. */
#if defined(__x86_64__)
#include <cpuid.h>
#define cpu_relax() __builtin_ia32_pause()
#define STANDARD_FLOATS 0x1F80
/* Without the flags that operations raise. */
#define float_control() (__builtin_ia32_stmxcsr() & ~0x3F)
#define set_float_control(bits) __builtin_ia32_ldmxcsr(bits)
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
#define cpu_relax() __asm__ volatile("yield")
#define STANDARD_FLOATS 0
static inline uint64_t float_control(void) {
    uint64_t bits;
    __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
}
static inline void set_float_control(uint64_t bits) {
    __asm__ volatile("msr fpcr, %0" : : "r"(bits) : "memory");
}
/* Of the calling core. Among big cores a little one may answer, which costs the big ones little. */
static inline bool is_in_order(void) {
    uint64_t id = 0;
    if (getauxval(AT_HWCAP) & HWCAP_CPUID) __asm__ volatile("mrs %0, midr_el1" : "=r"(id));
    const unsigned maker = id >> 24 & 0xFF, part = id >> 4 & 0xFFF;
    /* Cortex-A34, A53, A35 and A55; A510; A520. */
    return maker == 'A' && ((part >= 0xD02 && part <= 0xD05) || part == 0xD46 || part == 0xD80);
}
static inline unsigned cpu_features(void) {
    enum { HAS_I8MM = 1 << 13 }; /* HWCAP2_I8MM, which manylinux_2_28's headers lack */
    const unsigned found = is_in_order() ? CPU_IN_ORDER : 0;
    if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP)) return found;
    return found | CPU_NEON_DOT | (getauxval(AT_HWCAP2) & HAS_I8MM ? CPU_NEON_I8MM : 0);
}
#else
#define cpu_relax() ((void)0)
#define STANDARD_FLOATS 0
#define float_control() 0
#define set_float_control(bits) ((void)(bits))
#define cpu_features() 0
#endif
#endif
