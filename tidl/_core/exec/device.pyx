"""Device threads.

The thread that computes one stage of a frame queues it at the next one itself, without the GIL and
without blocking, and the last one wakes the caller.
"""

cimport cython
from libc.limits cimport INT_MAX
from libc.stdint cimport uint64_t
from libc.string cimport memset

from tidl._core.exec.buffer cimport Buffer
from tidl._core.exec.device_queue cimport (
    COMPUTED, FAILED, TURNED_AWAY, Frame, Queue, Stage, append, close_queue, take
)
from tidl._core.exec.waiting cimport change, count_of, nap_while
from tidl._core.exec.workspace cimport Workspace
from tidl._core.platform cimport atomic_get, generation, join_thread, nanoseconds, start_thread


cdef extern from * nogil:
    "static _Thread_local uint64_t serves_in;"
    # The generation in which this thread became a device, or 0.
    uint64_t serves_in


# Devices stay here until their threads are joined, so no destructor has to wait for one.
cdef set serving = set()


def on_device_thread():
    return serves_in == generation


cdef void report(Worker* worker, Frame* frame) noexcept with gil:
    cdef list reports = <list>frame.reports
    try:
        if frame.outcome == FAILED:
            reports[frame.at] = (<Workspace>worker.workspace).take_error()
        else:
            reports[frame.at] = (<Devices>worker.devices).observer()
    except BaseException as error:
        reports[frame.at], frame.outcome = error, FAILED


cdef void compute(Worker* worker, Frame* frame) noexcept nogil:
    cdef Stage* stage = &frame.stages[frame.at]
    stage.times.began = nanoseconds()
    if atomic_get(&frame.cancelled):
        frame.outcome = TURNED_AWAY
    elif (<Workspace>worker.workspace).execute(stage.edges):
        frame.outcome = FAILED
    stage.times.ended = nanoseconds()
    cdef bint is_observed = (<Devices>worker.devices).observer is not None
    if frame.outcome == FAILED or frame.outcome == COMPUTED and is_observed:
        report(worker, frame)
    change(&stage.queue.held, -1)
    stage.times.left = nanoseconds()


cdef void pass_on(Frame* frame) noexcept nogil:
    if frame.outcome == COMPUTED and frame.at + 1 < frame.stage_count:
        frame.at += 1
        if append(frame.stages[frame.at].queue, frame, INT_MAX):
            return
        frame.outcome = TURNED_AWAY
    change(&frame.done, 1)


cdef void* serve(void* argument) noexcept nogil:
    global serves_in
    cdef Worker* worker = <Worker*>argument
    cdef Queue* queue = &(<Devices>worker.devices).queue
    cdef Frame* frame
    serves_in = generation
    # One Python thread state for the thread's life, or each Python layer would make its own.
    with gil:
        change(&(<Devices>worker.devices).alive, 1)
        with nogil:
            frame = take(queue)
            while frame:
                compute(worker, frame)
                pass_on(frame)
                frame = take(queue)
    change(&(<Devices>worker.devices).alive, -1)
    return NULL


@cython.no_gc
cdef class Devices:
    """One thread for each workspace, all serving one queue. It lives until it is closed.

    Starting a frame blocks while `contexts` are held. Refusals are raised as `refusal`.
    """

    def __init__(self, workspaces, int contexts, str name not None, refusal):
        self.workspaces = [<Workspace?>workspace for workspace in workspaces]
        self.contexts, self.name, self.refusal = contexts, name, refusal
        self.memory = Buffer(len(self.workspaces) * sizeof(Worker))
        self.workers = <Worker*>self.memory.data
        self.start()

    def observe(self, observer):
        """Call this on the device's thread after each frame. No frame may be in flight."""
        self.observer = observer

    def close(self):
        """Finish the frames that are queued, and join the threads."""
        cdef int index, count
        if self.born_in != generation:
            self.reset()
        self.closed = True
        close_queue(&self.queue)
        while count := count_of(&self.alive):
            nap_while(&self.alive, count)
        count, self.started = self.started, 0
        with nogil:
            for index in range(count):
                join_thread(self.workers[index].thread)
        self.workspaces, self.observer = [], None
        serving.discard(self)

    cdef void reset(self) noexcept:
        # A forked child has none of the threads, and any of them may have held the mutex.
        memset(&self.queue, 0, sizeof(Queue))
        self.born_in, self.started, self.alive = generation, 0, 0

    cdef int start(self) except -1:
        cdef Worker* worker
        self.reset()
        serving.add(self)
        try:
            for workspace in self.workspaces:
                worker = &self.workers[self.started]
                worker.devices, worker.workspace = <void*>self, <void*>workspace
                if not start_thread(&worker.thread, serve, worker):
                    raise self.refusal(
                        f"the system has no thread or memory to spare for {self.name}; "
                        "use fewer devices"
                    )
                self.started += 1
            while (alive := count_of(&self.alive)) < self.started:
                nap_while(&self.alive, alive)
        except BaseException:
            self.close()
            raise
        return 0

    cdef int make_ready(self) except -1:
        if self.closed:
            raise self.refusal(f"{self.name} is closed, and takes no more frames")
        if self.born_in != generation:
            self.start()
        return 0

    cdef int admit(self, Frame* frame) except -1:
        while not append(&self.queue, frame, self.contexts):
            nap_while(&self.queue.held, max(count_of(&self.queue.held), self.contexts))
            self.make_ready()
        return 0
