"""Runs a plan's steps in order."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE
from libc.stdint cimport int64_t, uint8_t, uint64_t

from tidl._core.exec.buffer cimport Buffer, address_of
from tidl._core.exec.kernel cimport Kernel
from tidl._core.exec.thread_pool cimport Step, ThreadPool
from tidl._core.platform cimport STANDARD_FLOATS, float_control, nanoseconds, set_float_control


cdef class Workspace:
    """Each step is a kernel and its operands, as (memory, offset).

    The memory is an edge's number, -1 for the arena, or an array that no step writes to.
    """

    def __init__(self, steps, Buffer arena not None, edge_sizes, int input_count, int threads):
        self.arena = arena
        self.edge_sizes = tuple(edge_sizes)
        self.input_count = input_count
        self.kernels = [<Kernel?>kernel for kernel, _ in steps]
        self.step_count, self.constants = len(steps), []
        scratch_bytes = max([0] + [kernel.scratch_bytes for kernel in self.kernels])
        self.pool = ThreadPool(threads, scratch_bytes)

        cdef Py_ssize_t operand_count = sum([len(operands) for _, operands in steps])
        self.tables = Buffer(
            (self.step_count + 1) * (sizeof(Step) + sizeof(int64_t))
            + operand_count * (sizeof(EdgeOperand) + sizeof(uint8_t*))
        )
        self.steps = <Step*>self.tables.data
        self.stamps = <int64_t*>(self.steps + self.step_count)
        self.edge_operands = <EdgeOperand*>(self.stamps + self.step_count + 1)
        cdef uint8_t** operand = <uint8_t**>(self.edge_operands + operand_count)
        for index, (kernel, operands) in enumerate(steps):
            self.steps[index] = Step(<void*>kernel, operand)
            for edge, offset in operands:
                if not isinstance(edge, int):
                    operand[0] = <uint8_t*>address_of(edge, PyBUF_SIMPLE) + <Py_ssize_t>offset
                    self.constants.append(edge)
                elif edge < 0:
                    operand[0] = arena.data + <Py_ssize_t>offset
                else:
                    self.edge_operands[self.edge_operand_count] = EdgeOperand(operand, edge, offset)
                    self.edge_operand_count += 1
                operand += 1

    cdef int execute(self, uint8_t** edges) noexcept nogil:
        cdef EdgeOperand* moved
        cdef uint64_t callers_control = float_control()
        cdef int index, failed = 0
        if callers_control != STANDARD_FLOATS:
            set_float_control(STANDARD_FLOATS)
        for index in range(self.edge_operand_count):
            moved = &self.edge_operands[index]
            moved.operand[0] = edges[moved.edge] + moved.offset
        if self.timed:
            self.stamps[0] = nanoseconds()
        for index in range(self.step_count):
            if self.pool.run(self.steps[index]):
                self.failed_step, failed = index, 1
                break
            if self.timed:
                self.stamps[index + 1] = nanoseconds()
        if callers_control != STANDARD_FLOATS:
            set_float_control(callers_control)
        return failed

    def take_error(self):
        return self.kernels[self.failed_step].take_error()

    def run(self, edges):
        """`execute` on a sequence of buffers, without the GIL."""
        views = [memoryview(edge) for edge in edges]
        sizes = tuple([view.nbytes for view in views])
        if sizes != self.edge_sizes:
            raise ValueError(f"the plan's buffers must hold {self.edge_sizes} bytes, not {sizes}")
        cdef Buffer pointers = Buffer(len(views) * sizeof(void*))
        for index, view in enumerate(views):
            flags = PyBUF_SIMPLE if index < self.input_count else PyBUF_WRITABLE
            (<void**>pointers.data)[index] = address_of(view, flags)
        with nogil:
            failed = self.execute(<uint8_t**>pointers.data)
        if failed:
            raise self.take_error()

    def step_stamps(self):
        """The clock at the last timed frame's start and after each step."""
        return [self.stamps[index] for index in range(self.step_count + 1)]

    def close(self):
        """Join the helper threads. No frame may be running."""
        self.pool.stop()
