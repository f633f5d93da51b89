"""The instruction sets' tile tables, and what kernels that use them share."""

from libc.stdint cimport int32_t, int64_t

from tidl._core.exec.kernel cimport Kernel
from tidl._core.exec.sync cimport nanoseconds
from tidl._core.kernels.tiles cimport STAGE_SCALAR, ScalarChannel, Tiles, tidl_instruction_sets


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
        self.tiles = <const Tiles*>tidl_instruction_sets[<int>USABLE[name]]

    @property
    def vector_bytes(self):
        return self.tiles.vector_bytes

    @property
    def block_vectors(self):
        return self.tiles.block_vectors

    @property
    def pixel_vectors(self):
        return self.tiles.pixel_vectors

    @property
    def input_offset(self):
        return self.tiles.input_offset

    @property
    def clips_pairs(self):
        return self.tiles.clips_pairs

    @property
    def byte_cycles(self):
        return self.tiles.byte_cycles

    @property
    def word_cycles(self):
        return self.tiles.word_cycles

    def peak_macs_per_second(self):
        """The best of many short bursts of exact multiply-adds on one core."""
        cdef int64_t start, macs
        cdef double best = 0
        for _ in range(100):
            start = nanoseconds()
            macs = self.tiles.saturate_multipliers(200_000)
            best = max(best, macs * 1e9 / (nanoseconds() - start))
        return best


cdef class PackedStage(Kernel):
    """An output stage in the form of micro/tiles.h. Only the method's own arrays are needed."""

    def __init__(
        self, int method, int zero_point, int low, int high, initial, *, scales=None,
        float offset=0, multipliers=None, shifts=None, even_nudges=None, odd_nudges=None,
        channels=None, int rounding=0, int64_t minimum=0, int64_t maximum=0,
    ):
        self.stage.method, self.stage.zero_point = method, zero_point
        self.stage.low, self.stage.high = low, high
        self.stage.initial = <int32_t*>self.hold(initial)
        self.stage.scales, self.stage.offset = <float*>self.hold(scales), offset
        self.stage.multipliers = <int32_t*>self.hold(multipliers)
        self.stage.shifts = <int32_t*>self.hold(shifts)
        self.stage.even_nudges = <int64_t*>self.hold(even_nudges)
        self.stage.odd_nudges = <int64_t*>self.hold(odd_nudges)
        self.stage.channels = <ScalarChannel*>self.hold(channels)
        self.stage.rounding, self.stage.minimum, self.stage.maximum = rounding, minimum, maximum

    @property
    def is_scalar(self):
        return self.stage.method == STAGE_SCALAR


cdef class TiledKernel(Kernel):
    cdef int use(self, InstructionSet isa, int parts, PackedStage stage=None) except -1:
        self.tiles = isa.tiles
        self.parts = parts
        if stage is not None:
            self.held.append(stage)
            self.stage = &stage.stage
        return 0
