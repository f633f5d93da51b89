from libc.stdint cimport int32_t, int64_t, uint8_t

from tidl._core.exec.kernel cimport Kernel
from tidl._core.kernels.microkernels cimport (
    ChannelBlock, Epilogue, IsaDescriptor, Requantization, Token
)


cdef struct Geometry:
    # A window over one image. Strides are in bytes, and `pixel_stride` is 1 for planes.
    Py_ssize_t channels, height, width, pixel_stride
    Py_ssize_t output_height, output_width, output_pixel_stride
    Py_ssize_t kernel_height, kernel_width, stride_height, stride_width
    Py_ssize_t dilation_height, dilation_width, top, left
    int fill


cdef struct Span:
    Py_ssize_t first, end


cdef class InstructionSet:
    cdef const IsaDescriptor* descriptor
    cdef readonly object vector_bytes, block_vectors, pixel_vectors, input_offset, clips_pairs
    cdef readonly object depths, byte_run, widens, gathers
    cdef readonly object byte_cycles, int16_cycles, dense_cycles, far_bytes_per_cycle, shuffling


cdef class PackedRequantization(Kernel):
    cdef Requantization requant


cdef class PackedEpilogue(Kernel):
    cdef Epilogue epilogue


cdef class VectorKernel(Kernel):
    cdef const IsaDescriptor* isa
    # Floats have no requantization. With an epilogue, a residual precedes the last operand.
    cdef const Requantization* requant
    cdef const Epilogue* epilogue
    cdef bint in_order

    cdef int use(self, InstructionSet isa, int parts, Kernel finish=*) except -1
    cdef const int32_t* multiples(self, Py_ssize_t count, Py_ssize_t step) except NULL


cdef inline void aim(
    VectorKernel kernel, ChannelBlock* block, uint8_t** operands, Py_ssize_t pixel,
    Py_ssize_t stride,
) noexcept nogil:
    """Points a block at its channel of an output pixel. `stride` is for pixels of bytes."""
    cdef const Epilogue* epilogue = kernel.epilogue
    block.requant, block.epilogue = kernel.requant, epilogue
    if epilogue:
        block.residual = operands[1] + pixel * epilogue.residual_stride + 4 * block.channel
        block.tokens = operands[0] + (pixel + 1) * epilogue.token_stride - sizeof(Token)
        block.output = operands[2] + pixel * epilogue.output_stride
        block.output += block.channel * (1 if epilogue.to_bytes.gains else 4)
    else:
        block.output = operands[1] + pixel * stride + block.channel


cdef inline Py_ssize_t panel_bytes(
    const IsaDescriptor* isa, Py_ssize_t pixels, Py_ssize_t length
) noexcept nogil:
    """The room that `gather` needs for pixels of `length` bytes, in whole cache lines."""
    if not isa.gather:
        return 0
    return ((pixels + 11) // 12 * 12 * ((length + 7) // 8 * 8) + 63) // 64 * 64


cdef inline Span share_of(Py_ssize_t count, int part, int parts) noexcept nogil:
    return Span(<int64_t>count * part // parts, <int64_t>count * (part + 1) // parts)


cdef inline Span lines_of(Py_ssize_t count, int part, int parts) noexcept nogil:
    """A share of `count` bytes that starts on a cache line."""
    cdef Span lines = share_of((count + 63) // 64, part, parts)
    return Span(min(64 * lines.first, count), min(64 * lines.end, count))


cdef inline Span taps_inside(
    Py_ssize_t start, Py_ssize_t step, Py_ssize_t taps, Py_ssize_t size
) noexcept nogil:
    """The taps t for which `start + t * step` lies in `range(size)`."""
    cdef Py_ssize_t first = 0, end = taps
    if start < 0:
        first = min((step - 1 - start) // step, taps)
    if start + (taps - 1) * step >= size:
        end = (size - start + step - 1) // step
    return Span(first, max(first, end))
