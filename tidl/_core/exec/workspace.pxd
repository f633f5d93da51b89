from libc.stdint cimport int64_t, uint8_t

from tidl._core.exec.buffer cimport Buffer
from tidl._core.exec.thread_pool cimport Step, ThreadPool


cdef struct EdgeOperand:
    # An operand that lies in the caller's memory, so it is set anew for each frame.
    uint8_t** operand
    int edge
    Py_ssize_t offset


cdef class Workspace:
    # A plan bound to one arena and one thread pool. Any thread may run it, one at a time.
    cdef readonly Buffer arena
    cdef readonly tuple edge_sizes
    cdef readonly int input_count
    cdef public bint timed
    cdef ThreadPool pool
    cdef list kernels, constants
    cdef Buffer tables
    cdef Step* steps
    cdef int step_count
    cdef EdgeOperand* edge_operands
    cdef int edge_operand_count
    cdef int64_t* stamps
    cdef int failed_step

    # Runs one frame. `edges` points at the network's inputs, then its outputs: C-contiguous, in
    # the model's own layout, at any alignment, not overlapping. Touches no byte outside them.
    # Returns nonzero if a step failed; `take_error` then gives the exception.
    cdef int execute(self, uint8_t** edges) noexcept nogil
