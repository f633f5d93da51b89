"""Flat loops over byte tensors that are laid out alike. The output may be one of the inputs."""

from libc.stdint cimport int64_t, uint8_t

from tidl._core.kernels.isa cimport (
    InstructionSet, PackedRequantization, Span, VectorKernel, lines_of
)
from tidl._core.exec.kernel cimport Scratch
from tidl._core.kernels.microkernels cimport LinearFit, requantize_scalar


cdef class Pair(VectorKernel):
    """Requantizes `a * first + b * second`, or `(a - first) * (b - second)`."""

    cdef Py_ssize_t count
    cdef int first, second
    cdef bint multiplies

    def __init__(
        self, InstructionSet isa, PackedRequantization requant, Py_ssize_t count, int first,
        int second, bint multiplies, int parts,
    ):
        self.use(isa, parts, requant)
        self.count, self.first, self.second, self.multiplies = count, first, second, multiplies

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span own = lines_of(self.count, part, self.parts)
        cdef uint8_t* a = operands[0] + own.first
        cdef uint8_t* b = operands[1] + own.first
        cdef uint8_t* target = operands[2] + own.first
        cdef Py_ssize_t count = own.end - own.first
        if self.multiplies:
            self.isa.multiply(a, b, target, count, self.first, self.second, self.requant)
        else:
            self.isa.add(a, b, target, count, self.first, self.second, self.requant)
        return 0


cdef class FittedSum(VectorKernel):
    cdef Py_ssize_t count
    cdef LinearFit fit

    def __init__(self, InstructionSet isa, LinearFit fit, Py_ssize_t count, int parts):
        self.use(isa, parts)
        self.fit, self.count = fit, count

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span own = lines_of(self.count, part, self.parts)
        self.isa.add_fitted(
            operands[0] + own.first, operands[1] + own.first, operands[2] + own.first,
            own.end - own.first, &self.fit,
        )
        return 0


cdef class PairTable(VectorKernel):
    cdef Py_ssize_t count
    cdef const uint8_t* table

    def __init__(self, InstructionSet isa, table, Py_ssize_t count, int parts):
        self.use(isa, parts)
        self.table, self.count = <uint8_t*>self.hold(table), count

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span own = lines_of(self.count, part, self.parts)
        cdef const uint8_t* table = self.table
        cdef uint8_t* a = operands[0]
        cdef uint8_t* b = operands[1]
        cdef uint8_t* target = operands[2]
        cdef Py_ssize_t at
        for at in range(own.first, own.end):
            target[at] = table[a[at] << 8 | b[at]]
        return 0


cdef enum Folding:
    ADD, SUBTRACT, MULTIPLY, MAXIMUM, MINIMUM


cdef tuple FOLDINGS = ("add", "subtract", "multiply", "maximum", "minimum")


cdef class Fold(VectorKernel):
    """Any number of inputs, in 64 bits. `terms` holds each input's term for each of its bytes."""

    cdef Py_ssize_t count
    cdef const int64_t* terms
    cdef int inputs
    cdef Folding folding

    def __init__(
        self, InstructionSet isa, PackedRequantization requant, str function, terms,
        Py_ssize_t count, int parts,
    ):
        self.use(isa, parts, requant)
        self.folding = <Folding><int>FOLDINGS.index(function)
        self.terms, self.inputs, self.count = <int64_t*>self.hold(terms), len(terms), count

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span own = lines_of(self.count, part, self.parts)
        cdef Py_ssize_t at, index
        cdef int64_t total, term
        for at in range(own.first, own.end):
            total = self.terms[operands[0][at]]
            for index in range(1, self.inputs):
                term = self.terms[256 * index + operands[index][at]]
                if self.folding == ADD:
                    total += term
                elif self.folding == SUBTRACT:
                    total -= term
                elif self.folding == MULTIPLY:
                    total *= term
                else:
                    total = max(total, term) if self.folding == MAXIMUM else min(total, term)
            operands[self.inputs][at] = requantize_scalar(self.requant, total, 0)
        return 0
