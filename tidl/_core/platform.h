/* All that _core asks of the operating system and the CPU. A port rewrites this file alone.
 *
 * Every extension compiles its own copy, so it holds no state: platform.pyx owns that.
 * Each system gives:
 *
 *   nanoseconds()                   the one clock, which never steps back
 *   start_thread, join_thread, yield_thread, call_in_forked_child
 *   sleep_on(word, seen, longest)   sleeps if the low half of `word` is that of `seen`, for about
 *                                   `longest` nanoseconds at most. It may return early
 *   wake_on(word, sleepers)         1 or EVERYONE. The word may have been freed, and is not touched
 *   allocate_aligned, map_pages     NULL if the system refuses. Pages come zeroed
 *   free_aligned, unmap_pages, prefer_huge_pages
 *   count_fast_cores()              0 where Python must find them
 */
#ifndef TIDL_PLATFORM_H
#define TIDL_PLATFORM_H
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

enum { FOREVER = -1, EVERYONE = INT32_MAX };

#if defined(_WIN32)
#include <malloc.h>
#include <process.h>

/* Not from windows.h, which takes thousands of short names, such as INT16 and min. */
int QueryPerformanceCounter(int64_t* ticks);
int QueryPerformanceFrequency(int64_t* ticks_per_second);
uint32_t WaitForSingleObject(void* handle, uint32_t milliseconds);
int CloseHandle(void* handle);
int SwitchToThread(void);
int WaitOnAddress(volatile void* address, void* seen, size_t size, uint32_t milliseconds);
void WakeByAddressSingle(void* address);
void WakeByAddressAll(void* address);
void* VirtualAlloc(void* start, size_t size, uint32_t kind, uint32_t protection);
int VirtualFree(void* start, size_t size, uint32_t kind);
void* GetCurrentProcess(void);
int GetProcessAffinityMask(void* process, uint64_t* allowed, uint64_t* all);
enum { MEM_COMMIT = 0x1000, MEM_RESERVE = 0x2000, MEM_RELEASE = 0x8000, PAGE_READWRITE = 4 };

static inline int64_t nanoseconds(void) {
    int64_t ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return ticks / rate * 1000000000 + ticks % rate * 1000000000 / rate;
}

typedef void* Thread;
static inline bool start_thread(Thread* thread, void* (*body)(void*), void* argument) {
    /* The two kinds of function differ only in a result that nobody reads. */
    *thread = (Thread)_beginthreadex(NULL, 0, (unsigned (*)(void*))(void*)body, argument, 0, NULL);
    return *thread != NULL;
}
static inline void join_thread(Thread thread) {
    WaitForSingleObject(thread, UINT32_MAX);
    CloseHandle(thread);
}
#define yield_thread() SwitchToThread()
#define call_in_forked_child(function) ((void)(function))

static inline void sleep_on(uint64_t* word, uint64_t seen, int64_t longest) {
    WaitOnAddress(word, &seen, 4, longest == FOREVER ? UINT32_MAX : (longest + 999999) / 1000000);
}
#define wake_on(word, sleepers) ((sleepers) == 1 ? WakeByAddressSingle : WakeByAddressAll)(word)

#define allocate_aligned(size, alignment) _aligned_malloc(size, alignment)
#define map_pages(size) VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE)
#define free_aligned(start) _aligned_free(start)
#define unmap_pages(start, size) VirtualFree(start, 0, MEM_RELEASE)
/* Large pages need a privilege that users lack. */
#define prefer_huge_pages(start, size) ((void)0)

static inline int count_fast_cores(void) {
    uint64_t allowed = 0, all;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    /* A process that spans several groups of 64 has no mask. */
    return __builtin_popcountll(allowed);
}
#else
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <time.h>

typedef pthread_t Thread;
#define join_thread(thread) pthread_join(thread, NULL)
#define yield_thread() sched_yield()
#define call_in_forked_child(function) pthread_atfork(NULL, NULL, function)

static inline void* allocate_aligned(size_t size, size_t alignment) {
    void* start;
    return posix_memalign(&start, alignment, size) ? NULL : start;
}
static inline void* map_pages(size_t size) {
    void* start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}
#define free_aligned(start) free(start)
#define unmap_pages(start, size) munmap(start, size)
#endif

#if defined(__linux__)
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

#define start_thread(thread, body, argument) (pthread_create(thread, NULL, body, argument) == 0)

static inline void sleep_on(uint64_t* word, uint64_t seen, int64_t longest) {
    struct timespec span = {longest / 1000000000, longest % 1000000000};
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, seen, longest == FOREVER ? NULL : &span);
}
#define wake_on(word, sleepers) syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, sleepers)

#define prefer_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)
#define count_fast_cores() 0
#elif defined(__APPLE__)
#include <sys/sysctl.h>

#define nanoseconds() ((int64_t)clock_gettime_nsec_np(CLOCK_UPTIME_RAW))

/* Python layers run on these threads, so they get the stack of Python's own, and not 512 KB. */
static inline bool start_thread(Thread* thread, void* (*body)(void*), void* argument) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 16 << 20);
    const bool has_started = pthread_create(thread, &attributes, body, argument) == 0;
    pthread_attr_destroy(&attributes);
    return has_started;
}

/* No header declares these, which libc++'s atomics wait with. The public pair needs macOS 14.4. */
int __ulock_wait(uint32_t operation, void* word, uint64_t seen, uint32_t microseconds);
int __ulock_wake(uint32_t operation, void* word, uint64_t unused);
enum { COMPARE_AND_WAIT = 1, WAKE_ALL = 0x100 };

static inline void sleep_on(uint64_t* word, uint64_t seen, int64_t longest) {
    /* 0 is for ever. */
    const int64_t span = longest == FOREVER ? 0 : longest / 1000 + 1;
    __ulock_wait(COMPARE_AND_WAIT, word, (uint32_t)seen, span < INT32_MAX ? span : INT32_MAX);
}
#define wake_on(word, sleepers)                                                                    \
    __ulock_wake(COMPARE_AND_WAIT | ((sleepers) == 1 ? 0 : WAKE_ALL), word, 0)

#define prefer_huge_pages(start, size) ((void)0)

/* 0 if this version of macOS has no such name. */
static inline int system_number(const char* name) {
    int number = 0;
    size_t size = sizeof number;
    return sysctlbyname(name, &number, &size, NULL, 0) ? 0 : number;
}
#define count_fast_cores() system_number("hw.perflevel0.logicalcpu")
#elif !defined(_WIN32)
#error "tidl builds for Linux, Windows and macOS"
#endif

#define atomic_get(word) __atomic_load_n(word, __ATOMIC_SEQ_CST)
#define atomic_set(word, value) __atomic_store_n(word, value, __ATOMIC_SEQ_CST)
#define atomic_add(word, change) __atomic_add_fetch(word, change, __ATOMIC_SEQ_CST)
#define atomic_or(word, bits) __atomic_or_fetch(word, bits, __ATOMIC_SEQ_CST)
#define atomic_swap_if(word, old, new) __sync_bool_compare_and_swap(word, old, new)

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
#if defined(__APPLE__)
/* Every Mac with an Arm CPU has dot products. */
#define cpu_features()                                                                            \
    (CPU_NEON_DOT | (system_number("hw.optional.arm.FEAT_I8MM") ? CPU_NEON_I8MM : 0))
#elif defined(__linux__)
#include <sys/auxv.h>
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
#define cpu_features() 0
#endif
#else
#define cpu_relax() ((void)0)
#define STANDARD_FLOATS 0
#define float_control() 0
#define set_float_control(bits) ((void)(bits))
#define cpu_features() 0
#endif
#endif
