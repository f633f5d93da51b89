"""The caller's side of a frame: sending it along a route of devices, and waiting for it."""

from libc.stdint cimport int64_t, uint8_t

from tidl._core.exec.buffer cimport Buffer
from tidl._core.exec.device cimport Devices
from tidl._core.exec.device_queue cimport COMPUTED, FAILED, TURNED_AWAY, Stage, Times
from tidl._core.exec.waiting cimport (
    AWAKE_NANOSECONDS, change, count_of, nap_while, sleep_while, spin_while_zero
)
from tidl._core.exec.workspace cimport Workspace
from tidl._core.platform cimport atomic_set, generation

# Jobs stay here while a device may touch them, so no destructor has to wait for one.
cdef set in_flight = set()


def release_finished_jobs():
    """Let go of those that nobody waited for."""
    for job in list(in_flight):
        if not (<Job>job).is_moving():
            in_flight.discard(job)


cdef class Job:
    """Carries one frame at a time along a route of `Devices`, in memory of its own."""

    def __init__(self, route):
        release_finished_jobs()
        self.route = [<Devices?>devices for devices in route]
        cdef int count = len(self.route)
        self.memory, self.reports, self.observations = [], [None] * count, [None] * count
        self.landed = <Times*>self.allocate(count * sizeof(Times))
        self.frame.stages = <Stage*>self.allocate(count * sizeof(Stage))
        self.frame.stage_count = count
        self.frame.reports = <void*>self.reports
        self.frame.done = 1

        cdef Devices devices
        cdef Workspace workspace
        cdef Stage* stage = self.frame.stages
        cdef uint8_t** handed = NULL
        cdef int edge
        handed_sizes = None
        for devices in self.route:
            devices.make_ready()
            workspace = devices.workspaces[0]
            if handed_sizes not in (None, workspace.edge_sizes[:workspace.input_count]):
                raise ValueError("a stage's inputs must be the outputs of the one before")
            stage.queue = &devices.queue
            stage.edges = <uint8_t**>self.allocate(len(workspace.edge_sizes) * sizeof(uint8_t*))
            for edge, size in enumerate(workspace.edge_sizes):
                is_handed = handed != NULL and edge < workspace.input_count
                stage.edges[edge] = handed[edge] if is_handed else self.allocate(size)
            handed = stage.edges + workspace.input_count
            handed_sizes = workspace.edge_sizes[workspace.input_count:]
            stage += 1

    def times(self):
        """Each stage's times, for the last frame that was waited for."""
        return [self.landed[index] for index in range(self.frame.stage_count)]

    def is_done(self):
        return not self.is_moving()

    def cancel(self):
        """Skip the stages that have not begun."""
        atomic_set(&self.frame.cancelled, 1)

    def doze(self, int64_t longest):
        """Sleep until the frame is done, but for `longest` nanoseconds at most."""
        if self.is_moving():
            with nogil:
                sleep_while(&self.frame.done, 0, longest)

    cdef uint8_t* allocate(self, Py_ssize_t size) except NULL:
        cdef Buffer buffer = Buffer(size)
        self.memory.append(buffer)
        return buffer.data

    cdef bint is_moving(self) noexcept:
        return not count_of(&self.frame.done) and self.launched_in == generation

    cdef int launch(self) except -1:
        cdef Devices devices
        self.outstanding, self.launched_in = True, generation
        self.frame.at, self.frame.outcome = 0, COMPUTED
        atomic_set(&self.frame.cancelled, 0)
        atomic_set(&self.frame.done, 0)
        try:
            in_flight.add(self)
            for devices in self.route:
                devices.make_ready()
            (<Devices>self.route[0]).admit(&self.frame)
        except BaseException:
            self.outstanding = False
            change(&self.frame.done, 1)
            in_flight.discard(self)
            raise
        return 0

    cdef int land(self, bint may_spin) except -1:
        cdef Devices devices
        cdef int index
        # Long frames need every core, and a sleeper gets one back sooner than a thread that yields.
        if may_spin and 2 * self.busy_nanoseconds < AWAKE_NANOSECONDS and self.is_moving():
            with nogil:
                spin_while_zero(&self.frame.done)
        while self.is_moving():
            nap_while(&self.frame.done, 0)
        if not self.outstanding:
            return 0
        self.outstanding = False
        in_flight.discard(self)
        devices = self.route[self.frame.at]
        if not count_of(&self.frame.done):
            raise devices.refusal("the process forked with this frame in flight; start it again")
        if self.frame.outcome == TURNED_AWAY:
            raise devices.refusal(f"{devices.name} was closed before the frame reached it")
        if self.frame.outcome == FAILED:
            error, self.reports[self.frame.at] = self.reports[self.frame.at], None
            raise error
        self.busy_nanoseconds = 0
        for index in range(self.frame.stage_count):
            devices = self.route[index]
            devices.times = self.landed[index] = self.frame.stages[index].times
            devices.observation = self.observations[index] = self.reports[index]
            self.busy_nanoseconds += devices.times.ended - devices.times.began
        return 1
