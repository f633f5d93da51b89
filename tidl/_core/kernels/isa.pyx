"""The instruction sets' descriptors, and what kernels that use them share."""

from libc.stdint cimport int32_t, int64_t

from tidl._core.exec.kernel cimport Kernel
from tidl._core.kernels.microkernels cimport (
    REQUANT_SCALAR, IsaDescriptor, ScalarChannel, tidl_instruction_sets
)
from tidl._core.platform cimport nanoseconds


cdef dict usable_positions():
    cdef int position = 0
    found = {}
    while tidl_instruction_sets[position]:
        if tidl_instruction_sets[position].is_usable():
            found[tidl_instruction_sets[position].name.decode()] = position
        position += 1
    return found


cdef dict USABLE = usable_positions()


def usable_names():
    return list(USABLE)


cdef class InstructionSet:
    def __cinit__(self, str name):
        self.descriptor = <const IsaDescriptor*>tidl_instruction_sets[<int>USABLE[name]]

    @property
    def vector_bytes(self):
        return self.descriptor.vector_bytes

    @property
    def block_vectors(self):
        return self.descriptor.block_vectors

    @property
    def pixel_vectors(self):
        return self.descriptor.pixel_vectors

    @property
    def input_offset(self):
        return self.descriptor.input_offset

    @property
    def clips_pairs(self):
        return self.descriptor.clips_pairs

    @property
    def byte_cycles(self):
        return self.descriptor.byte_cycles

    @property
    def int16_cycles(self):
        return self.descriptor.int16_cycles

    def peak_macs_per_second(self):
        """The best of many short bursts of exact multiply-adds on one core."""
        cdef int64_t start, macs
        cdef double best = 0
        for _ in range(100):
            start = nanoseconds()
            macs = self.descriptor.saturate_multipliers(200_000)
            best = max(best, macs * 1e9 / (nanoseconds() - start))
        return best


cdef class PackedRequantization(Kernel):
    """The Requantization of micro/microkernels.h. Only the method's own arrays are needed."""

    def __init__(
        self, int method, int zero_point, int low, int high, initial, *, scales=None,
        float offset=0, multipliers=None, shifts=None, even_nudges=None, odd_nudges=None,
        channels=None, int rounding=0, int64_t minimum=0, int64_t maximum=0,
    ):
        self.requant.method, self.requant.zero_point = method, zero_point
        self.requant.low, self.requant.high = low, high
        self.requant.initial = <int32_t*>self.hold(initial)
        self.requant.scales, self.requant.offset = <float*>self.hold(scales), offset
        self.requant.multipliers = <int32_t*>self.hold(multipliers)
        self.requant.shifts = <int32_t*>self.hold(shifts)
        self.requant.even_nudges = <int64_t*>self.hold(even_nudges)
        self.requant.odd_nudges = <int64_t*>self.hold(odd_nudges)
        self.requant.channels = <ScalarChannel*>self.hold(channels)
        self.requant.rounding = rounding
        self.requant.minimum, self.requant.maximum = minimum, maximum

    @property
    def is_scalar(self):
        return self.requant.method == REQUANT_SCALAR


cdef class VectorKernel(Kernel):
    cdef int use(self, InstructionSet isa, int parts, PackedRequantization requant=None) except -1:
        self.isa = isa.descriptor
        self.parts = parts
        if requant is not None:
            self.held.append(requant)
            self.requant = &requant.requant
        return 0
