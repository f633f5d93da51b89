"""A single-shot detector's output layer. It repeats graph/ops/ssd.py bit for bit."""

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from tidl._core.exec.kernel cimport Kernel, Scratch


cdef enum:
    # Cells that are screened together, in loops that the compiler vectorizes.
    RUN = 256
    RECORD_FLOATS = 7
    TABLE_ENTRIES = 256


# One prior size over one head's grid. backends/acc/ssd.py mirrors this as a NumPy dtype.
cdef struct Plane:
    double image[2]
    double steps[2]
    double size[2]
    double offset
    int32_t head
    int32_t columns
    int32_t cells
    int32_t first_prior


cdef struct Candidate:
    double score
    int32_t plane
    int32_t cell


cdef struct Detection:
    double score
    double corners[4]
    int label


cdef inline bint outranks(Candidate* a, Candidate* b) noexcept nogil:
    if a.score != b.score:
        return a.score > b.score
    return a.plane < b.plane or (a.plane == b.plane and a.cell < b.cell)


cdef void sift_down(Candidate* heap, int count, int at) noexcept nogil:
    # The root of a heap is its worst candidate.
    cdef Candidate moved = heap[at]
    cdef int child = 2 * at + 1
    while child < count:
        if child + 1 < count and outranks(&heap[child], &heap[child + 1]):
            child += 1
        if not outranks(&moved, &heap[child]):
            break
        heap[at] = heap[child]
        at = child
        child = 2 * at + 1
    heap[at] = moved


cdef void make_heap(Candidate* heap, int count) noexcept nogil:
    cdef int at
    for at in range(count // 2 - 1, -1, -1):
        sift_down(heap, count, at)


cdef void sort_best_first(Candidate* candidates, int count) noexcept nogil:
    cdef int last
    make_heap(candidates, count)
    for last in range(count - 1, 0, -1):
        candidates[0], candidates[last] = candidates[last], candidates[0]
        sift_down(candidates, last, 0)


cdef inline double area(double* box) noexcept nogil:
    return (box[2] - box[0]) * (box[3] - box[1])


cdef bint overlaps_any(double* box, Detection* kept, int count, double threshold) noexcept nogil:
    cdef double width, height, shared
    cdef double* other
    cdef int at
    for at in range(count):
        other = kept[at].corners
        width = min(box[2], other[2]) - max(box[0], other[0])
        height = min(box[3], other[3]) - max(box[1], other[1])
        if width > 0 and height > 0:
            shared = width * height
            if shared / (area(box) + area(other) - shared) > threshold:
                return True
    return False


cdef class Ssd(Kernel):
    """Operands: offsets and scores as dense unsigned bytes in the model's order, then `keep` rows
    of floats, aligned to 4 bytes. It touches no byte outside them.

    `tables` is float64 (head, 4, 256) and `exponentials` float64 (256). A class that lies more
    than `reach` steps below another cannot pass the score threshold.
    """

    cdef Plane* planes
    cdef double* tables
    cdef double* exponentials
    cdef int plane_count, classes, background, top_k, keep
    cdef uint8_t reach
    cdef double score_threshold, overlap_threshold, eta

    def __init__(
        self, planes, tables, exponentials, *, reach, classes, background, top_k, keep,
        score_threshold, overlap_threshold, eta
    ):
        self.planes, self.plane_count = <Plane*>self.hold(planes), len(planes)
        self.tables = <double*>self.hold(tables)
        self.exponentials = <double*>self.hold(exponentials)
        self.reach, self.classes, self.background = reach, classes, background
        self.top_k, self.keep, self.eta = top_k, keep, eta
        self.score_threshold, self.overlap_threshold = score_threshold, overlap_threshold
        self.scratch_bytes = (
            2 * keep * sizeof(Detection) + classes * (top_k * sizeof(Candidate) + sizeof(int))
        )

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Detection* best = <Detection*>scratch.data
        cdef Detection* kept = best + self.keep
        cdef Candidate* candidates = <Candidate*>(kept + self.keep)
        cdef int* counts = <int*>(candidates + self.classes * self.top_k)
        cdef int plane, label, found = 0
        memset(counts, 0, self.classes * sizeof(int))
        for plane in range(self.plane_count):
            self.screen(operands[1], plane, candidates, counts)
        for label in range(self.classes):
            sort_best_first(candidates, counts[label])
            found = self.suppress(operands[0], label, candidates, counts[label], kept, best, found)
            candidates += self.top_k
        self.write(best, found, <float*>operands[2])
        return 0

    cdef void screen(
        self, uint8_t* scores, int plane, Candidate* candidates, int* counts
    ) noexcept nogil:
        # Scores only the cells where some class comes within reach of the background.
        cdef uint8_t highest[RUN]
        cdef uint8_t flags[RUN + 8]
        cdef uint8_t reach = self.reach, gap
        cdef uint8_t* row
        cdef uint64_t eight_flags
        cdef Py_ssize_t cells = self.planes[plane].cells, start = 0, length, at, cell
        cdef int label
        scores += self.planes[plane].first_prior * self.classes
        while start < cells:
            length = min(cells - start, <Py_ssize_t>RUN)
            memset(highest, 0, length)
            for label in range(self.classes):
                row = scores + label * cells + start
                if label != self.background:
                    for at in range(length):
                        highest[at] = row[at] if row[at] > highest[at] else highest[at]
            row = &highest[0] if self.background < 0 else scores + self.background * cells + start
            for at in range(length):
                gap = (row[at] if row[at] > highest[at] else highest[at]) - highest[at]
                flags[at] = gap <= reach
            memset(flags + length, 0, 8)
            for at in range(0, length, 8):
                memcpy(&eight_flags, flags + at, 8)
                if eight_flags:
                    for cell in range(at, at + 8):
                        if flags[cell]:
                            self.score(scores, plane, start + cell, candidates, counts)
            start += length

    cdef void score(
        self, uint8_t* scores, int plane, int cell, Candidate* candidates, int* counts
    ) noexcept nogil:
        cdef int cells = self.planes[plane].cells, largest = 0, label
        cdef double total = 0
        cdef Candidate candidate = Candidate(0, plane, cell)
        scores += cell
        for label in range(self.classes):
            largest = max(largest, <int>scores[label * cells])
        for label in range(self.classes):
            total += self.exponentials[largest - scores[label * cells]]
        for label in range(self.classes):
            if label != self.background and largest - scores[label * cells] <= self.reach:
                candidate.score = self.exponentials[largest - scores[label * cells]] / total
                if candidate.score > self.score_threshold:
                    self.offer(&candidate, candidates + label * self.top_k, counts + label)

    cdef void offer(self, Candidate* candidate, Candidate* held, int* count) noexcept nogil:
        # Keeps a class's best `top_k`. They form a heap once there are that many.
        if count[0] < self.top_k:
            held[count[0]] = candidate[0]
            count[0] += 1
            if count[0] == self.top_k:
                make_heap(held, self.top_k)
        elif outranks(candidate, held):
            held[0] = candidate[0]
            sift_down(held, self.top_k, 0)

    cdef void decode(self, uint8_t* offsets, Candidate* candidate, double* corners) noexcept nogil:
        cdef Plane* plane = &self.planes[candidate.plane]
        cdef double* tables = self.tables + <Py_ssize_t>plane.head * 4 * TABLE_ENTRIES
        cdef double shift, factor, centre, half
        cdef int axis, position
        offsets += 4 * plane.first_prior + candidate.cell
        for axis in range(2):
            position = candidate.cell // plane.columns if axis else candidate.cell % plane.columns
            shift = tables[axis * TABLE_ENTRIES + offsets[axis * plane.cells]]
            factor = tables[(axis + 2) * TABLE_ENTRIES + offsets[(axis + 2) * plane.cells]]
            centre = (position + plane.offset) * plane.steps[axis] + shift * plane.size[axis]
            half = factor * plane.size[axis] / 2
            corners[axis] = (centre - half) / plane.image[axis]
            corners[axis + 2] = (centre + half) / plane.image[axis]

    cdef int suppress(
        self, uint8_t* offsets, int label, Candidate* ranked, int count, Detection* kept,
        Detection* best, int found
    ) noexcept nogil:
        # Merges one class's survivors into the `found` best so far, and gives their new number.
        cdef double threshold = self.overlap_threshold
        cdef Detection* detection = kept
        cdef int at, place
        for at in range(count):
            # This also ends the loop before `kept` is overfull.
            if found == self.keep and ranked[at].score <= best[found - 1].score:
                break
            self.decode(offsets, &ranked[at], detection.corners)
            if overlaps_any(detection.corners, kept, detection - kept, threshold):
                continue
            detection.score, detection.label = ranked[at].score, label
            found = min(found + 1, self.keep)
            place = found - 1
            while place > 0 and best[place - 1].score < detection.score:
                best[place] = best[place - 1]
                place -= 1
            best[place] = detection[0]
            detection += 1
            if self.eta < 1 and threshold > 0.5:
                threshold *= self.eta
        return found

    cdef void write(self, Detection* best, int found, float* record) noexcept nogil:
        cdef int at, corner
        memset(record, 0, self.keep * RECORD_FLOATS * sizeof(float))
        for at in range(self.keep):
            if at < found:
                record[1], record[2] = best[at].label, <float>best[at].score
                for corner in range(4):
                    record[3 + corner] = <float>best[at].corners[corner]
            else:
                record[0] = -1
            record += RECORD_FLOATS
