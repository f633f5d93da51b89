from libc.stdint cimport int64_t, uint64_t


cdef extern from "platform.h" nogil:
    ctypedef struct Thread:
        pass
    enum: FOREVER, EVERYONE, STANDARD_FLOATS, CPU_IN_ORDER
    unsigned cpu_features()
    int count_fast_cores()
    int64_t nanoseconds()
    bint start_thread(Thread* thread, void* (*body)(void*) noexcept nogil, void* argument)
    void join_thread(Thread thread)
    void yield_thread()
    void call_in_forked_child(void (*function)() noexcept nogil)
    void sleep_on(uint64_t* word, uint64_t seen, int64_t longest)
    void wake_on(uint64_t* word, int sleepers)
    uint64_t atomic_get(uint64_t* word)
    void atomic_set(uint64_t* word, uint64_t value)
    uint64_t atomic_add(uint64_t* word, int64_t change)
    uint64_t atomic_or(uint64_t* word, uint64_t bits)
    bint atomic_swap_if(uint64_t* word, uint64_t old, uint64_t new)
    void cpu_relax()
    uint64_t float_control()
    void set_float_control(uint64_t bits)
    void* allocate_aligned(size_t size, size_t alignment)
    void* map_pages(size_t size)
    void free_aligned(void* start)
    void unmap_pages(void* start, size_t size)
    void prefer_huge_pages(void* start, size_t size)


# 1, and one more in each forked child, which has none of the threads of earlier generations.
cdef uint64_t generation
# The last span of time in which waiting threads were to sleep at once, and not spin.
cdef uint64_t crowded_since, crowded_until
