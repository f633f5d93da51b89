"""Frames as TI's API has them: each side's tensors end to end, in one run of bytes."""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from tidl._core.exec.device cimport Devices
from tidl._core.exec.device_job cimport Job
from tidl._core.platform cimport nanoseconds


@cython.no_gc
cdef class Span:
    """Another object's writable memory, held for as long as this or any view of it lives."""

    cdef Py_buffer memory

    def __init__(self, source):
        if self.memory.buf:
            raise TypeError("a buffer cannot be pointed at other memory")
        PyObject_GetBuffer(source, &self.memory, PyBUF_WRITABLE)

    def __dealloc__(self):
        PyBuffer_Release(&self.memory)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.memory.buf, self.memory.len, 0, flags)


cdef class BytesJob(Job):
    """Of each output, the caller gets the first `output_sizes` bytes."""

    cdef tuple input_sizes
    cdef tuple output_sizes
    cdef uint8_t** outputs
    cdef Span target
    cdef int64_t copied_in
    cdef readonly Py_ssize_t input_size
    cdef readonly Py_ssize_t output_size
    cdef readonly int64_t copying_nanoseconds

    def __init__(self, route, output_sizes):
        Job.__init__(self, route)
        first = (<Devices>route[0]).workspaces[0]
        last = (<Devices>route[len(route) - 1]).workspaces[0]
        self.input_sizes = first.edge_sizes[:first.input_count]
        self.output_sizes = tuple(map(min, output_sizes, last.edge_sizes[last.input_count:]))
        self.input_size, self.output_size = sum(self.input_sizes), sum(self.output_sizes)
        self.outputs = self.frame.stages[self.frame.stage_count - 1].edges + <int>last.input_count

    def start(self, Span source not None, Span target not None):
        """Copy and queue a frame. False, and nothing done, if another is outstanding."""
        if source.memory.len < self.input_size or target.memory.len < self.output_size:
            raise ValueError("a buffer is too small for the frame")
        if self.outstanding:
            return False
        cdef int64_t began = nanoseconds()
        cdef uint8_t** edge = self.frame.stages[0].edges
        cdef uint8_t* at = <uint8_t*>source.memory.buf
        cdef Py_ssize_t size
        for size in self.input_sizes:
            memcpy(edge[0], at, size)
            edge, at = edge + 1, at + size
        self.copied_in = nanoseconds() - began
        self.target = target
        self.launch()
        return True

    def wait(self):
        if not self.land(True):
            return False
        cdef int64_t began = nanoseconds()
        cdef uint8_t** edge = self.outputs
        cdef uint8_t* at = <uint8_t*>self.target.memory.buf
        cdef Py_ssize_t size
        for size in self.output_sizes:
            memcpy(at, edge[0], size)
            edge, at = edge + 1, at + size
        self.copying_nanoseconds = self.copied_in + nanoseconds() - began
        self.target = None
        return True
