"""Device threads, and the jobs that carry frames through them.

A job's frame is queued at its first stage. The thread that computes a stage queues the frame at
the next one itself, without the GIL and without blocking, and the last one wakes the caller.

No destructor here waits. Instead, `in_use` keeps alive whatever a thread may still touch.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint8_t, uint64_t, uintptr_t
from libc.string cimport memset

from tidl._core.buffer cimport Buffer
from tidl._core.sync cimport (
    atomic_add, atomic_get, atomic_set, atomic_swap_if, nanoseconds, pthread_atfork,
    pthread_cond_broadcast, pthread_cond_init, pthread_cond_wait, pthread_create, pthread_join,
    pthread_mutex_init, pthread_mutex_unlock,
)
from tidl._core.waiting cimport (
    AWAKE_NANOSECONDS, NAP_NANOSECONDS, lock, nap, pthread_cond_signal, spin_while_zero
)
from tidl._core.workspace cimport Workspace


cdef extern from * nogil:
    """
    static __thread int is_device_thread;
    """
    bint is_device_thread


cdef enum:
    # Bits of `Frame.progress`.
    HAS_SLEEPER = 1
    DONE = 2
    BELL_COUNT = 61


# A job may be freed the moment that it is done, so its caller sleeps on a bell that outlives it.
cdef Bell bells[BELL_COUNT]
cdef uint64_t forks = 0
cdef set in_use = set()


cdef void begin_process() noexcept nogil:
    global forks, is_device_thread
    cdef int index
    forks += 1
    is_device_thread = False
    for index in range(BELL_COUNT):
        pthread_mutex_init(&bells[index].mutex, NULL)
        pthread_cond_init(&bells[index].ring, NULL)


begin_process()
pthread_atfork(NULL, NULL, begin_process)


def on_device_thread():
    return is_device_thread


cdef void release_abandoned_jobs():
    for held in list(in_use):
        if isinstance(held, Job) and not (<Job>held).is_moving():
            in_use.discard(held)


cdef bint append(Queue* queue, Frame* frame) noexcept nogil:
    """Needs the queue's mutex. False if the queue takes no more frames."""
    if queue.closing:
        return False
    frame.stages[frame.at].times.queued = nanoseconds()
    frame.next = NULL
    if queue.first:
        queue.last.next = frame
    else:
        queue.first = frame
    queue.last = frame
    queue.held += 1
    if <int>atomic_add(&queue.waiting, 1) > queue.spinning:
        pthread_cond_signal(&queue.work)
    return True


cdef Frame* take(Queue* queue) noexcept nogil:
    """The oldest frame, or NULL once the queue is closing and empty."""
    lock(&queue.mutex)
    if not queue.first and not queue.closing:
        queue.spinning += 1
        pthread_mutex_unlock(&queue.mutex)
        spin_while_zero(&queue.waiting)
        lock(&queue.mutex)
        queue.spinning -= 1
    while not queue.first and not queue.closing:
        pthread_cond_wait(&queue.work, &queue.mutex)
    cdef Frame* frame = queue.first
    if frame:
        queue.first = frame.next
        atomic_add(&queue.waiting, -1)
    pthread_mutex_unlock(&queue.mutex)
    return frame


cdef void change(Queue* queue, int* counter, int by) noexcept nogil:
    lock(&queue.mutex)
    counter[0] += by
    pthread_cond_broadcast(&queue.changed)
    pthread_mutex_unlock(&queue.mutex)


cdef void report(Worker* worker, Frame* frame) noexcept with gil:
    cdef Job job = <Job>frame.job
    try:
        if frame.outcome == FAILED:
            job.error = (<Workspace>worker.workspace).take_error()
        else:
            job.arriving[frame.at] = (<Devices>worker.devices).observer()
    except BaseException as error:
        job.error, frame.outcome = error, FAILED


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


cdef void finish(Frame* frame) noexcept nogil:
    cdef Bell* bell = frame.bell
    if atomic_add(&frame.progress, DONE) & HAS_SLEEPER:
        lock(&bell.mutex)
        pthread_mutex_unlock(&bell.mutex)
        pthread_cond_broadcast(&bell.ring)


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


cdef void sleep_until_done(Frame* frame, int64_t longest) noexcept nogil:
    lock(&frame.bell.mutex)
    atomic_swap_if(&frame.progress, 0, HAS_SLEEPER)
    if atomic_get(&frame.progress) == HAS_SLEEPER:
        nap(&frame.bell.ring, &frame.bell.mutex, longest)
    pthread_mutex_unlock(&frame.bell.mutex)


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
        in_use.discard(self)
        release_abandoned_jobs()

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
        in_use.add(self)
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


cdef class Job:
    """Carries one frame at a time along a route of `Devices`, in memory of its own."""

    def __init__(self, route):
        release_abandoned_jobs()
        self.route = [<Devices?>devices for devices in route]
        cdef int count = len(self.route)
        self.memory, self.arriving, self.observations = [], [None] * count, [None] * count
        self.landed = <Times*>self.allocate(count * sizeof(Times))
        self.frame.stages = <Stage*>self.allocate(count * sizeof(Stage))
        self.frame.stage_count = count
        self.frame.job = <void*>self
        self.frame.bell = &bells[<uintptr_t>self.frame.job % BELL_COUNT]
        self.frame.progress = DONE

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
                sleep_until_done(&self.frame, longest)

    cdef uint8_t* allocate(self, Py_ssize_t size) except NULL:
        cdef Buffer buffer = Buffer(size)
        self.memory.append(buffer)
        return buffer.data

    cdef bint is_moving(self) noexcept:
        return not atomic_get(&self.frame.progress) & DONE and self.launched_at_fork == forks

    cdef int launch(self) except -1:
        cdef Devices devices
        self.outstanding, self.launched_at_fork, self.error = True, forks, None
        self.frame.at, self.frame.outcome = 0, COMPUTED
        atomic_set(&self.frame.cancelled, 0)
        atomic_set(&self.frame.progress, 0)
        try:
            in_use.add(self)
            for devices in self.route:
                devices.make_ready()
            (<Devices>self.route[0]).admit(&self.frame)
        except BaseException:
            self.outstanding = False
            finish(&self.frame)
            in_use.discard(self)
            raise
        return 0

    cdef int land(self, bint may_spin) except -1:
        cdef Devices devices
        cdef int index
        # Long frames need every core, and a sleeper gets one back sooner than a thread that yields.
        may_spin = may_spin and self.busy_nanoseconds < AWAKE_NANOSECONDS
        while self.is_moving():
            with nogil:
                if may_spin:
                    spin_while_zero(&self.frame.progress)
                if not atomic_get(&self.frame.progress) & DONE:
                    sleep_until_done(&self.frame, NAP_NANOSECONDS)
            may_spin = False
            PyErr_CheckSignals()
        if not self.outstanding:
            return 0
        self.outstanding = False
        in_use.discard(self)
        devices = self.route[self.frame.at]
        if not atomic_get(&self.frame.progress) & DONE:
            raise devices.refusal("this frame was in flight when the process forked; start it again")
        if self.frame.outcome == TURNED_AWAY:
            raise devices.refusal(f"{devices.name} was closed before the frame reached it")
        if self.frame.outcome == FAILED:
            error, self.error = self.error, None
            raise error
        self.busy_nanoseconds = 0
        for index in range(self.frame.stage_count):
            devices = self.route[index]
            devices.times = self.landed[index] = self.frame.stages[index].times
            devices.observation = self.observations[index] = self.arriving[index]
            self.busy_nanoseconds += devices.times.ended - devices.times.began
        return 1
