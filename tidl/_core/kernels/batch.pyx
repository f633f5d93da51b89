"""Runs a kernel for one image on each image of a batch, as one step."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from tidl._core.exec.kernel cimport Kernel, Scratch


cdef enum:
    MOST_OPERANDS = 3


cdef class Batch(Kernel):
    """`strides` are the bytes from one image to the next, for each operand."""

    cdef Kernel kernel
    cdef Py_ssize_t strides[MOST_OPERANDS]
    cdef int operand_count

    def __init__(self, Kernel kernel not None, images, strides):
        if len(strides) > MOST_OPERANDS:
            raise ValueError(f"a batch has up to {MOST_OPERANDS} operands")
        self.kernel, self.operand_count = kernel, len(strides)
        self.parts, self.scratch_bytes = images * kernel.parts, kernel.scratch_bytes
        for at, stride in enumerate(strides):
            self.strides[at] = stride

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef int64_t image = part // self.kernel.parts
        cdef uint8_t* moved[MOST_OPERANDS]
        cdef int at
        for at in range(self.operand_count):
            moved[at] = operands[at] + image * self.strides[at]
        # The upper half of `holds` says which image the lower half speaks of.
        cdef Scratch own = Scratch(scratch.data, -1)
        if scratch.holds >> 32 == image:
            own.holds = <int32_t>scratch.holds
        self.kernel.run(moved, part % self.kernel.parts, &own)
        scratch.holds = image << 32 | <uint32_t>own.holds
        return 0
