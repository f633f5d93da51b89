"""A single-shot detector's output layer. It repeats graph/ops/ssd.py bit for bit."""

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from tidl._core.exec.kernel cimport Kernel, Scratch
from tidl._core.kernels.ranking cimport Entry, offer, sort_greatest_first
from tidl._core.kernels.suppression cimport overlaps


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


cdef struct Detection:
    double score
    double corners[4]
    int label


cdef inline Entry candidate_of(double score, int64_t plane, int64_t cell) noexcept nogil:
    """Scores are positive, so their bits are in their order. The earlier prior wins a tie."""
    cdef Entry entry = Entry(0, ~(plane << 32 | cell))
    memcpy(&entry.key, &score, sizeof(score))
    return entry


cdef inline bint overlaps_any(
    double* box, Detection* kept, int count, double threshold
) noexcept nogil:
    cdef int at
    for at in range(count):
        if overlaps(box, <double*>kept[at].corners, threshold):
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
            2 * keep * sizeof(Detection) + classes * (top_k * sizeof(Entry) + sizeof(int))
        )

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Detection* best = <Detection*>scratch.data
        cdef Detection* kept = best + self.keep
        cdef Entry* candidates = <Entry*>(kept + self.keep)
        cdef int* counts = <int*>(candidates + self.classes * self.top_k)
        cdef int plane, label, found = 0
        memset(counts, 0, self.classes * sizeof(int))
        for plane in range(self.plane_count):
            self.screen(operands[1], plane, candidates, counts)
        for label in range(self.classes):
            sort_greatest_first(candidates, counts[label])
            found = self.suppress(operands[0], label, candidates, counts[label], kept, best, found)
            candidates += self.top_k
        self.write(best, found, <float*>operands[2])
        return 0

    cdef void screen(
        self, uint8_t* scores, int plane, Entry* candidates, int* counts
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
        self, uint8_t* scores, int plane, int cell, Entry* candidates, int* counts
    ) noexcept nogil:
        cdef int cells = self.planes[plane].cells, largest = 0, label
        cdef double total = 0, score
        scores += cell
        for label in range(self.classes):
            largest = max(largest, <int>scores[label * cells])
        for label in range(self.classes):
            total += self.exponentials[largest - scores[label * cells]]
        for label in range(self.classes):
            if label != self.background and largest - scores[label * cells] <= self.reach:
                score = self.exponentials[largest - scores[label * cells]] / total
                if score > self.score_threshold:
                    counts[label] = offer(
                        candidate_of(score, plane, cell), candidates + label * self.top_k,
                        counts[label], self.top_k,
                    )

    cdef void decode(self, uint8_t* offsets, Entry candidate, double* corners) noexcept nogil:
        cdef Plane* plane = &self.planes[~candidate.tie >> 32]
        cdef double* tables = self.tables + <Py_ssize_t>plane.head * 4 * TABLE_ENTRIES
        cdef double shift, factor, centre, half
        cdef int axis, position, cell = ~candidate.tie & INT32_MAX
        offsets += 4 * plane.first_prior + cell
        for axis in range(2):
            position = cell // plane.columns if axis else cell % plane.columns
            shift = tables[axis * TABLE_ENTRIES + offsets[axis * plane.cells]]
            factor = tables[(axis + 2) * TABLE_ENTRIES + offsets[(axis + 2) * plane.cells]]
            centre = (position + plane.offset) * plane.steps[axis] + shift * plane.size[axis]
            half = factor * plane.size[axis] / 2
            corners[axis] = (centre - half) / plane.image[axis]
            corners[axis + 2] = (centre + half) / plane.image[axis]

    cdef int suppress(
        self, uint8_t* offsets, int label, Entry* ranked, int count, Detection* kept,
        Detection* best, int found
    ) noexcept nogil:
        # Merges one class's survivors into the `found` best so far, and gives their new number.
        cdef double threshold = self.overlap_threshold, score
        cdef Detection* detection = kept
        cdef int at, place
        for at in range(count):
            memcpy(&score, &ranked[at].key, sizeof(score))
            # This also ends the loop before `kept` is overfull.
            if found == self.keep and score <= best[found - 1].score:
                break
            self.decode(offsets, ranked[at], detection.corners)
            if overlaps_any(detection.corners, kept, detection - kept, threshold):
                continue
            detection.score, detection.label = score, label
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
