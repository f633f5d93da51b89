"""The instruction sets' descriptors, and what kernels that use them share."""

from cpython.buffer cimport PyBUF_SIMPLE
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t

from tidl._core.exec.buffer cimport Buffer, address_of
from tidl._core.exec.kernel cimport Kernel
from tidl._core.kernels.microkernels cimport (
    REQUANT_SCALAR, IsaDescriptor, ScalarChannel, tidl_instruction_sets
)
from tidl._core.platform cimport CPU_IN_ORDER, cpu_features, nanoseconds


cdef dict usable_descriptors():
    cdef const IsaDescriptor* const* listed = tidl_instruction_sets
    found = {}
    while listed[0]:
        if listed[0].is_usable():
            found[listed[0].name.decode()] = <size_t>listed[0]
        listed += 1
    return found


DESCRIPTORS = usable_descriptors()
IN_ORDER = cpu_features() & CPU_IN_ORDER != 0


cdef class InstructionSet:
    def __cinit__(self, str name):
        cdef const IsaDescriptor* own = <const IsaDescriptor*><size_t>DESCRIPTORS[name]
        self.descriptor, self.depths = own, (own.byte_depth, own.int16_depth)
        self.vector_bytes, self.input_offset = own.vector_bytes, own.input_offset
        self.block_vectors, self.pixel_vectors = own.block_vectors, own.pixel_vectors
        self.byte_cycles, self.int16_cycles = own.byte_cycles, own.int16_cycles
        self.dense_cycles = own.dense_cycles or own.byte_cycles, own.int16_cycles
        self.far_bytes_per_cycle, self.shuffling = own.far_bytes_per_cycle, own.shuffling
        self.clips_pairs, self.widens = own.clips_pairs, own.widens
        self.byte_run, self.gathers = own.byte_run, own.gather != NULL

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
        channels=None, int rounding=0, int64_t minimum=0, int64_t maximum=0, bint is_linear=False,
        fine_scales=None, fine_offsets=None,
    ):
        self.requant.method, self.requant.zero_point = method, zero_point
        self.requant.low, self.requant.high = low, high
        self.requant.initial = <int32_t*>self.hold(initial)
        self.requant.scales, self.requant.offset = <float*>self.hold(scales), offset
        self.requant.multipliers = <int32_t*>self.hold(multipliers)
        self.requant.shifts = <int32_t*>self.hold(shifts)
        self.requant.even_nudges = <int64_t*>self.hold(even_nudges)
        self.requant.odd_nudges = <int64_t*>self.hold(odd_nudges)
        self.requant.fine_scales = <float*>self.hold(fine_scales)
        self.requant.fine_offsets = <float*>self.hold(fine_offsets)
        self.requant.channels = <ScalarChannel*>self.hold(channels)
        self.requant.rounding, self.requant.is_linear = rounding, is_linear
        self.requant.minimum, self.requant.maximum = minimum, maximum

    @property
    def is_scalar(self):
        return self.requant.method == REQUANT_SCALAR


def has_whole_step(channels):
    """Whether any `result / gain - offset` is within a margin of a whole number.

    Each channel is three float64: gain, offset and margin. Results run from 1 to 255.
    """
    cdef const double* channel = <double*>address_of(channels, PyBUF_SIMPLE)
    cdef double step, rounder = 1.5 * 2.0**52
    cdef int result
    cdef Py_ssize_t _
    for _ in range(channels.nbytes // 24):
        for result in range(1, 256):
            step = result / channel[0] - channel[1]
            if fabs(step - (step + rounder - rounder)) <= channel[2]:
                return True
        channel += 3
    return False


cdef class PackedEpilogue(Kernel):
    """The Epilogue of micro/microkernels.h."""

    def __init__(self, bias, activation, bounds, strides, to_bytes=None, totals=None):
        cdef Epilogue* own = &self.epilogue
        own.bias, own.totals = <float*>self.hold(bias), <float*>self.hold(totals)
        if to_bytes is not None:
            own.to_bytes.gains = <float*>self.hold(to_bytes[0])
            own.to_bytes.offsets = <float*>self.hold(to_bytes[1])
        own.activation.function, own.activation.first, own.activation.second = activation
        own.low, own.high = bounds
        own.output_stride, own.residual_stride, own.token_stride = strides


cdef class VectorKernel(Kernel):
    cdef int use(self, InstructionSet isa, int parts, Kernel finish=None) except -1:
        self.isa, self.in_order = isa.descriptor, IN_ORDER
        self.parts = parts
        self.held.append(finish)
        if isinstance(finish, PackedEpilogue):
            self.epilogue = &(<PackedEpilogue>finish).epilogue
        elif finish is not None:
            self.requant = &(<PackedRequantization?>finish).requant
        return 0

    def finish_with(self, PackedEpilogue epilogue not None):
        """For a requantization whose method is REQUANT_EPILOGUE."""
        self.held.append(epilogue)
        self.epilogue = &epilogue.epilogue

    cdef const int32_t* multiples(self, Py_ssize_t count, Py_ssize_t step) except NULL:
        cdef int32_t* values = <int32_t*>self.hold(Buffer(count * sizeof(int32_t)))
        cdef Py_ssize_t at
        for at in range(count):
            values[at] = at * step
        return values
