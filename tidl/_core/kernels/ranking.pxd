from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.string cimport memcpy


# The root of a heap is its least entry: by `key`, then by `tie`.
cdef struct Entry:
    int64_t key, tie


cdef inline int32_t key_of_float(float value) noexcept nogil:
    """An integer in the same order, for any value but NaN. The two zeros are equal."""
    cdef int32_t bits
    memcpy(&bits, &value, 4)
    return ((bits & INT32_MAX) ^ (bits >> 31)) - (bits >> 31)


cdef inline bint is_less(Entry a, Entry b) noexcept nogil:
    return (a.key < b.key) | ((a.key == b.key) & (a.tie < b.tie))


cdef inline void sift_down(Entry* heap, int64_t count, int64_t at) noexcept nogil:
    cdef Entry moved = heap[at]
    cdef int64_t child = 2 * at + 1
    while child < count:
        if child + 1 < count:
            child += is_less(heap[child + 1], heap[child])
        if not is_less(heap[child], moved):
            break
        heap[at] = heap[child]
        at = child
        child = 2 * at + 1
    heap[at] = moved


cdef inline void make_heap(Entry* heap, int64_t count) noexcept nogil:
    cdef int64_t at
    for at in range(count // 2 - 1, -1, -1):
        sift_down(heap, count, at)


cdef inline Entry take_least(Entry* heap, int64_t count) noexcept nogil:
    """Moves it to the end, behind a heap that is one shorter."""
    heap[0], heap[count - 1] = heap[count - 1], heap[0]
    sift_down(heap, count - 1, 0)
    return heap[count - 1]


cdef inline int64_t offer(Entry entry, Entry* best, int64_t count, int64_t room) noexcept nogil:
    """Keeps the greatest entries, as a heap once they fill the room. Gives their new count."""
    if count < room:
        best[count] = entry
        if count + 1 == room:
            make_heap(best, room)
        return count + 1
    if is_less(best[0], entry):
        best[0] = entry
        sift_down(best, room, 0)
    return count


cdef inline void sort_greatest_first(Entry* entries, int64_t count) noexcept nogil:
    cdef int64_t left
    make_heap(entries, count)
    for left in range(count, 1, -1):
        take_least(entries, left)
