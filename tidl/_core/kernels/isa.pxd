from libc.stdint cimport int64_t

from tidl._core.exec.kernel cimport Kernel
from tidl._core.kernels.microkernels cimport IsaDescriptor, Requantization


cdef struct Geometry:
    # A window over one image. Strides are in bytes, and `pixel_stride` is 1 for planes.
    Py_ssize_t channels, height, width, pixel_stride
    Py_ssize_t output_height, output_width, output_pixel_stride
    Py_ssize_t kernel_height, stride_height, stride_width, dilation_height, dilation_width
    Py_ssize_t top, left
    int fill


cdef struct Span:
    Py_ssize_t first, end


cdef class InstructionSet:
    cdef const IsaDescriptor* descriptor
    cdef readonly object vector_bytes, block_vectors, pixel_vectors, input_offset, clips_pairs
    cdef readonly object depths, byte_cycles, int16_cycles


cdef class PackedRequantization(Kernel):
    cdef Requantization requant


cdef class VectorKernel(Kernel):
    cdef const IsaDescriptor* isa
    cdef const Requantization* requant

    cdef int use(self, InstructionSet isa, int parts, PackedRequantization requant=*) except -1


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
