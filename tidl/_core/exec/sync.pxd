"""POSIX threads, atomics and the clock, for the modules that start threads."""

from libc.stdint cimport int64_t, uint64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_join(pthread_t, void**)
    int pthread_atfork(void*, void*, void (*)() noexcept nogil)
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_destroy(pthread_mutex_t*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_destroy(pthread_cond_t*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_broadcast(pthread_cond_t*)


cdef extern from "<sched.h>" nogil:
    int sched_yield()


cdef extern from * nogil:
    """
    #define atomic_get(p) __atomic_load_n(p, __ATOMIC_SEQ_CST)
    #define atomic_set(p, v) __atomic_store_n(p, v, __ATOMIC_SEQ_CST)
    #define atomic_add(p, v) __atomic_add_fetch(p, v, __ATOMIC_SEQ_CST)
    #define atomic_swap_if(p, old, new) __sync_bool_compare_and_swap(p, old, new)
    #if defined(__x86_64__)
    #define cpu_relax() __builtin_ia32_pause()
    #elif defined(__aarch64__)
    #define cpu_relax() __asm__ volatile("yield")
    #else
    #define cpu_relax() ((void)0)
    #endif
    """
    uint64_t atomic_get(uint64_t* word)
    void atomic_set(uint64_t* word, uint64_t value)
    uint64_t atomic_add(uint64_t* word, int64_t change)
    bint atomic_swap_if(uint64_t* word, uint64_t old, uint64_t new)
    void cpu_relax()


cdef inline int64_t nanoseconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return <int64_t>now.tv_sec * 1000000000 + now.tv_nsec
