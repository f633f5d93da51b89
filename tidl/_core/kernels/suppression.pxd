from cython cimport floating


cdef inline floating area(const floating* box) noexcept nogil:
    return (box[2] - box[0]) * (box[3] - box[1])


cdef inline bint overlaps(const floating* a, const floating* b, floating threshold) noexcept nogil:
    """A box is two minima, then two maxima. It is computed in the boxes' own type."""
    cdef floating first = min(a[2], b[2]) - max(a[0], b[0])
    cdef floating second = min(a[3], b[3]) - max(a[1], b[1])
    cdef floating shared = first * second
    return first > 0 and second > 0 and shared / (area(a) + area(b) - shared) > threshold
