"""Owns the process's state, which platform.pxd lends to the other extensions."""

generation = 1


cdef void note_fork() noexcept nogil:
    global generation
    generation += 1


call_in_forked_child(note_fork)


def clock():
    """Nanoseconds, as in every stamp that _core makes. Python's own clocks may differ from it."""
    return nanoseconds()


def fast_cores():
    """Those in the process's affinity on Windows, the performance cores on macOS, and else 0."""
    return count_fast_cores()
