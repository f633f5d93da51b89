"""Greedy suppression of float32 boxes. It repeats graph/ops/boxes.py bit for bit.

Operands are dense and in the arena. A box is two minima, then two maxima.
"""

from libc.stdint cimport INT32_MIN, int32_t, int64_t, uint8_t
from libc.string cimport memset

from tidl._core.exec.kernel cimport Kernel, Scratch
from tidl._core.kernels.ranking cimport (
    Entry, key_of_float, make_heap, offer, sort_greatest_first, take_least
)


cdef struct Box:
    float top, left, bottom, right


cdef inline int64_t key_of(float score) noexcept nogil:
    return key_of_float(score) if score == score else INT32_MIN


cdef class Suppression(Kernel):
    # Scratch starts with an entry for each of `count` boxes, then room for `limit` survivors.
    cdef int64_t count, classes, limit
    cdef float overlap, floor

    def __init__(self, int64_t count, int64_t classes, int64_t limit, float overlap, float floor):
        self.count, self.classes, self.limit = count, classes, min(limit, count)
        self.overlap, self.floor = overlap, floor
        self.scratch_bytes = (count + self.limit) * sizeof(Entry)

    cdef inline int64_t enter(
        self, Entry* candidates, int64_t found, float score, int64_t box
    ) noexcept nogil:
        # The best is the least, so that the heap sorts no more than is asked for.
        candidates[found] = Entry(~key_of(score), box)
        return found + 1

    cdef int64_t suppress(self, Box* boxes, Entry* candidates, int64_t found) noexcept nogil:
        """Gives the number of survivors. Their `tie` is the box."""
        cdef Entry* survivors = candidates + self.count
        cdef int64_t kept = 0, at
        cdef float* box
        make_heap(candidates, found)
        while found and kept < self.limit:
            survivors[kept] = take_least(candidates, found)
            box, found = <float*>&boxes[survivors[kept].tie], found - 1
            for at in range(kept):
                if overlaps(box, <float*>&boxes[survivors[at].tie], self.overlap):
                    break
            else:
                kept += 1
        return kept


cdef class PerClass(Suppression):
    """From boxes (images, count, 4) and scores (images, classes, count), `rows` of three indices.

    A score must be above the floor, if there is one.
    """

    cdef int64_t images, rows
    cdef bint has_floor, is_wide

    def __init__(self, *arguments, int64_t images, int64_t rows, bint has_floor, bint is_wide):
        super().__init__(*arguments)
        self.images, self.rows, self.has_floor, self.is_wide = images, rows, has_floor, is_wide

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Entry* candidates = <Entry*>scratch.data
        cdef float* scores = <float*>operands[1]
        cdef int64_t row[3]
        cdef int64_t line, found, at, column, written = 0
        memset(operands[2], 255, self.rows * (24 if self.is_wide else 12))
        for line in range(self.images * self.classes):
            row[0], row[1], found = line // self.classes, line % self.classes, 0
            for at in range(self.count):
                if scores[at] > self.floor or not self.has_floor:
                    found = self.enter(candidates, found, scores[at], at)
            found = self.suppress(<Box*>operands[0] + row[0] * self.count, candidates, found)
            for at in range(found):
                row[2] = candidates[self.count + at].tie
                for column in range(3):
                    if self.is_wide:
                        (<int64_t*>operands[2])[written] = row[column]
                    else:
                        (<int32_t*>operands[2])[written] = <int32_t>row[column]
                    written += 1
            scores += self.count
        return 0


cdef class Detections(Suppression):
    """From boxes (count, 4) and scores (count, columns), whose last columns are the classes:
    boxes, classes and scores in `detections * per_box` rows, and their number, all float32.

    A score must reach the floor. `by_class` suppresses each class apart.
    """

    cdef int64_t columns, detections, per_box
    cdef bint by_class

    def __init__(
        self, *arguments, int64_t columns, int64_t detections, int64_t per_box, bint by_class
    ):
        super().__init__(*arguments)
        self.columns, self.detections, self.per_box = columns, detections, per_box
        self.by_class = by_class
        self.scratch_bytes += max(detections, per_box) * sizeof(Entry)

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef float* scores = <float*>operands[1] + self.columns - self.classes
        cdef int64_t rows = self.detections * self.per_box, found
        memset(operands[2], 0, rows * sizeof(Box))
        memset(operands[3], 0, rows * sizeof(float))
        memset(operands[4], 0, rows * sizeof(float))
        if self.by_class:
            found = self.each_class(operands, scores, <Entry*>scratch.data)
        else:
            found = self.best_classes(operands, scores, <Entry*>scratch.data)
        (<float*>operands[5])[0] = found
        return 0

    cdef void write(
        self, uint8_t** operands, float* scores, int64_t row, int64_t box, int64_t label
    ) noexcept nogil:
        (<Box*>operands[2])[row] = (<Box*>operands[0])[box]
        (<float*>operands[3])[row] = label
        (<float*>operands[4])[row] = scores[box * self.columns + label]

    cdef int64_t each_class(
        self, uint8_t** operands, float* scores, Entry* candidates
    ) noexcept nogil:
        cdef Entry* survivors = candidates + self.count
        cdef Entry* best = survivors + self.limit
        cdef Entry entry
        cdef int64_t label, found, at, held = 0
        for label in range(self.classes):
            found = 0
            for at in range(self.count):
                if scores[at * self.columns + label] >= self.floor:
                    found = self.enter(candidates, found, scores[at * self.columns + label], at)
            found = self.suppress(<Box*>operands[0], candidates, found)
            for at in range(found):
                entry = Entry(~survivors[at].key, -(label * self.count + survivors[at].tie))
                held = offer(entry, best, held, self.detections)
        sort_greatest_first(best, held)
        for at in range(held):
            label = -best[at].tie // self.count
            self.write(operands, scores, at, -best[at].tie % self.count, label)
        return held

    cdef int64_t best_classes(
        self, uint8_t** operands, float* scores, Entry* candidates
    ) noexcept nogil:
        cdef Entry* survivors = candidates + self.count
        cdef Entry* best = survivors + self.limit
        cdef int64_t found = 0, at, label, held, box
        cdef float score, largest
        for box in range(self.count):
            largest = scores[box * self.columns]
            for label in range(self.classes):
                score = scores[box * self.columns + label]
                if score > largest or score != score:
                    largest = score
            if largest >= self.floor:
                found = self.enter(candidates, found, largest, box)
        found = self.suppress(<Box*>operands[0], candidates, found)
        for at in range(found):
            box, held = survivors[at].tie, 0
            for label in range(self.classes):
                score = scores[box * self.columns + label]
                held = offer(Entry(key_of(score), -label), best, held, self.per_box)
            sort_greatest_first(best, held)
            for label in range(held):
                self.write(operands, scores, at * held + label, box, -best[label].tie)
        return found
