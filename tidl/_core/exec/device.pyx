"""Device threads.

The thread that computes one stage of a frame queues it at the next one itself, without the GIL and
without blocking, and the last one wakes the caller.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint64_t
from libc.string cimport memset

from tidl._core.exec.buffer cimport Buffer
from tidl._core.exec.device_queue cimport (
    COMPUTED, FAILED, TURNED_AWAY, Frame, Queue, Stage, append, change, finish, take
)
from tidl._core.exec.sync cimport (
    atomic_get, nanoseconds, pthread_atfork, pthread_cond_broadcast, pthread_cond_init,
    pthread_create, pthread_join, pthread_mutex_init, pthread_mutex_unlock,
)
from tidl._core.exec.waiting cimport NAP_NANOSECONDS, lock, nap
from tidl._core.exec.workspace cimport Workspace


cdef extern from * nogil:
    """
    static __thread int is_device_thread;
    """
    bint is_device_thread


cdef uint64_t forks = 0
# Devices stay here until their threads are joined, so no destructor has to wait for one.
cdef set serving = set()


cdef void note_fork() noexcept nogil:
    global forks, is_device_thread
    forks += 1
    is_device_thread = False


pthread_atfork(NULL, NULL, note_fork)


cdef uint64_t fork_count() noexcept:
    return forks


def on_device_thread():
    return is_device_thread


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
    if frame.outcome == FAILED or frame.outcome == COMPUTED and (<Devices>worker.devices).observed:
        report(worker, frame)
    change(stage.queue, &stage.queue.held, -1)
    stage.times.left = nanoseconds()


cdef void pass_on(Frame* frame) noexcept nogil:
    cdef Queue* queue
    cdef bint accepted
    if frame.outcome == COMPUTED and frame.at + 1 < frame.stage_count:
        frame.at += 1
        queue = frame.stages[frame.at].queue
        lock(&queue.mutex)
        accepted = append(queue, frame)
        pthread_mutex_unlock(&queue.mutex)
        if accepted:
            return
        frame.outcome = TURNED_AWAY
    finish(frame)


cdef void* serve(void* argument) noexcept nogil:
    global is_device_thread
    cdef Worker* worker = <Worker*>argument
    cdef Queue* queue = &(<Devices>worker.devices).queue
    cdef Frame* frame
    is_device_thread = True
    # One Python thread state for the thread's life, or each Python layer would make its own.
    with gil:
        with nogil:
            change(queue, &queue.unready, -1)
            frame = take(queue)
            while frame:
                compute(worker, frame)
                pass_on(frame)
                frame = take(queue)
    change(queue, &queue.alive, -1)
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
        self.observer, self.observed = observer, True

    def close(self):
        """Finish the frames that are queued, and join the threads."""
        cdef int index, count
        if self.born_at_fork != forks:
            self.reset()
        self.closed = True
        lock(&self.queue.mutex)
        self.queue.closing = True
        pthread_cond_broadcast(&self.queue.work)
        pthread_cond_broadcast(&self.queue.changed)
        pthread_mutex_unlock(&self.queue.mutex)
        self.await_zero(&self.queue.alive)
        count, self.started = self.started, 0
        with nogil:
            for index in range(count):
                pthread_join(self.workers[index].thread, NULL)
        self.workspaces, self.observer = [], None
        serving.discard(self)

    cdef void reset(self) noexcept:
        # A forked child has none of the threads, and any of them may have held the mutex.
        memset(&self.queue, 0, sizeof(Queue))
        pthread_mutex_init(&self.queue.mutex, NULL)
        pthread_cond_init(&self.queue.work, NULL)
        pthread_cond_init(&self.queue.changed, NULL)
        self.born_at_fork, self.started = forks, 0

    cdef int start(self) except -1:
        cdef Worker* worker
        self.reset()
        serving.add(self)
        try:
            for workspace in self.workspaces:
                worker = &self.workers[self.started]
                worker.devices, worker.workspace = <void*>self, <void*>workspace
                if pthread_create(&worker.thread, NULL, serve, worker) != 0:
                    raise self.refusal(
                        f"the system has no thread or memory to spare for {self.name}; "
                        "use fewer devices"
                    )
                self.started += 1
                # The new thread needs the GIL before it can count itself out of these.
                change(&self.queue, &self.queue.alive, 1)
                change(&self.queue, &self.queue.unready, 1)
            self.await_zero(&self.queue.unready)
        except BaseException:
            self.close()
            raise
        return 0

    cdef int make_ready(self) except -1:
        if self.closed:
            raise self.refusal(f"{self.name} is closed, and takes no more frames")
        if self.born_at_fork != forks:
            self.start()
        return 0

    cdef int await_zero(self, int* counter) except -1:
        cdef bint reached = False
        while not reached:
            with nogil:
                lock(&self.queue.mutex)
                if counter[0]:
                    nap(&self.queue.changed, &self.queue.mutex, NAP_NANOSECONDS)
                reached = counter[0] == 0
                pthread_mutex_unlock(&self.queue.mutex)
            if not reached:
                PyErr_CheckSignals()
        return 0

    cdef int admit(self, Frame* frame) except -1:
        cdef Queue* queue = &self.queue
        cdef bint accepted
        while True:
            self.make_ready()
            lock(&queue.mutex)
            accepted = queue.held < self.contexts and append(queue, frame)
            pthread_mutex_unlock(&queue.mutex)
            if accepted:
                return 0
            with nogil:
                lock(&queue.mutex)
                if queue.held >= self.contexts and not queue.closing:
                    nap(&queue.changed, &queue.mutex, NAP_NANOSECONDS)
                pthread_mutex_unlock(&queue.mutex)
            PyErr_CheckSignals()
