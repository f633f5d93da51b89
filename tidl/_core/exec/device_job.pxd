from libc.stdint cimport int64_t, uint8_t, uint64_t

from tidl._core.exec.device_queue cimport Frame, Times


cdef class Job:
    cdef Frame frame
    cdef list route
    cdef list memory
    cdef Times* landed
    cdef list reports
    cdef uint64_t launched_in
    cdef readonly bint outstanding
    # Of the last frame that was waited for.
    cdef readonly int64_t busy_nanoseconds
    cdef readonly list observations

    cdef uint8_t* allocate(self, Py_ssize_t size) except NULL
    cdef bint is_moving(self) noexcept

    # Sends the frame at the first stage's edges on its way. None may be outstanding.
    cdef int launch(self) except -1

    # Waits for the frame, and raises what failed it. Gives 0 at once if none is outstanding.
    cdef int land(self, bint may_spin) except -1
