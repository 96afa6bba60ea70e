from collections.abc import Coroutine
from contextvars import copy_context

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX

from fastreactor._core.buffer cimport (
    Buffer, buffer_append, buffer_footprint, buffer_free, buffer_keep, buffer_size,
)
from fastreactor._core.channel cimport (
    BAD_FRAME, HANDLER_ERROR, OVERLOADED, PEER, RESET, SHUTDOWN, UNKNOWN_ID, WAKE_STRAND, Reason,
)
from fastreactor._core.connection cimport Connection, close_connection
from fastreactor._core.hub cimport Endpoint
from fastreactor._core.jobs cimport count_jobs, take_job
from fastreactor._core.roster cimport (
    CONNECTED, CONNECTING, GONE, LEAVING, UNMET, enter, hold_partial, leave, wind_down,
)
from fastreactor._core.runqueue cimport Intake
from fastreactor._core.strand cimport Extras, extras_of
from fastreactor._core.timers cimport Timer
from fastreactor._core.wire cimport Wire, buffered_of
from fastreactor._cpython cimport has_one_owner
from fastreactor._poll.system cimport fr_add64, fr_coarse_ms, fr_load8, fr_store8
from fastreactor.framing.codec cimport Framing


cdef extern from "Python.h":
    bint PyCoro_CheckExact(object)
    ctypedef object (*vectorcallfunc)(object function, PyObject** values, size_t count, PyObject* names)
    vectorcallfunc PyVectorcall_Function(object function)
    object PyObject_Vectorcall(object function, PyObject** values, size_t count, PyObject* names)
    bint PyFunction_Check(object)

cdef enum:
    FOLLOW_UP_JOBS = 256  # that jobs may schedule and have run in the same slice, sparing a turn each

cdef object NOTHING_TO_DO = object()


@cython.final
cdef class Slice:
    def __cinit__(self, Hub hub not None, RunQueue queue not None):
        self.hub = hub
        self.queue = queue

    @property
    def context(self):
        """The strand's context variables, which last as long as it does."""
        cdef Extras extras = extras_of(self.strand, True)
        if extras.context is None:
            extras.context = copy_context()
        return extras.context

    @property
    def is_over(self):
        return self.channel == NULL

    cdef bint begin(self, Channel* channel) except -1:
        self.channel = channel
        self.tick = fr_coarse_ms()
        self.has_worked = self.was_suspended = False
        if channel.strand == NULL and channel.stage == UNMET:
            try:
                enter(self.hub, channel)
            except MemoryError:
                refuse(self.hub, channel)
        if channel.strand == NULL:
            self.queue.discard_input(channel)
            self.queue.set_unsettled(channel, False)
            self.end()
            return False
        self.strand = <Strand>channel.strand
        self.jobs_left = count_jobs(self.strand)
        if self.jobs_left:
            self.jobs_left += FOLLOW_UP_JOBS
        return True

    cpdef object advance(self):
        while True:
            if self.job is not None:
                finish_job(self)
            if self.has_worked and fr_coarse_ms() != self.tick:
                self.warn_if_slow()
                self.queue.schedule(self.channel)
                return None
            self.has_worked = True
            self.in_error_hook = False
            try:
                outcome = step(self)
            except BaseException as error:
                outcome = blame(self, error)
            if outcome is NOTHING_TO_DO:
                return None
            if outcome is not None and is_coroutine(outcome):
                return hand_out(self, outcome)

    cpdef object fail(self, object error):
        outcome = blame(self, error)
        return hand_out(self, outcome) if is_coroutine(outcome) else self.advance()

    cpdef void end(self) noexcept:
        cdef Channel* channel = self.channel
        if channel == NULL:
            return
        if self.messages:
            fr_add64(&self.hub.messages_in, self.messages)
            self.messages = 0
        if self.jobs:
            fr_add64(&self.hub.jobs_run, self.jobs)
            self.jobs = 0
        try:
            if type(self.strand) is Connection:
                keep_pending(<Connection>self.strand)
        finally:
            self.channel = NULL
            self.strand = self.callback = None
            self.queue.finish(channel)

    cdef int warn_if_slow(self) except -1:
        cdef uint32_t now = fr_coarse_ms(), took = now - self.tick
        if self.was_suspended:
            took = min(took, now - self.hub.pulse)
        if 0 < self.hub.slow_handler_ms <= took and self.callback is not None:
            if self.hub.tasks is not None:
                self.hub.pulse = now  # or the next handler to resume would be blamed as well
            self.hub.reporter.slow_handler(self.callback, took / 1000.0)
        return 0


cdef void refuse(Hub hub, Channel* channel) noexcept:
    cdef Wire wire = <Wire>hub.wires[channel.lane]
    wire.set_closed(channel, OVERLOADED, True)
    wire.ask(channel, 0)
    if channel.strand == NULL:
        channel.stage = GONE


cdef inline bint is_coroutine(object outcome) except -1:
    if outcome is None or outcome is True:
        return False
    return PyCoro_CheckExact(outcome) or isinstance(outcome, Coroutine)


cdef object hand_out(Slice self, object coroutine):
    if type(self.strand) is Connection:
        end_loan(<Connection>self.strand)  # the loop will move on meanwhile
    return coroutine


cdef inline int end_loan(Connection conn) except -1:
    if conn.pending != NULL and conn.pending.limit == NULL and not buffer_keep(&conn.pending):
        conn.pending = NULL
        close_connection(conn, OVERLOADED, False)
    return 0


cdef inline int keep_pending(Connection conn) except -1:
    if conn.pending != NULL:
        end_loan(conn)
        buffer_keep(&conn.pending)
    if conn.pending == NULL and conn.channel.partial:
        hold_partial(conn, 0)
    return 0


cdef object blame(Slice self, object error):
    """Deal with a callback's exception. Returns what on_error does, if that runs."""
    cdef Reason reason = HANDLER_ERROR
    cdef bint was_cutting = self.is_cutting
    self.is_cutting = False
    if not isinstance(error, Exception) and type(error).__name__ != "CancelledError":
        self.hub.reporter.fatal(error)
    elif was_cutting:
        self.hub.reporter.bad_frame(self.strand, error)
        reason = OVERLOADED if isinstance(error, MemoryError) else BAD_FRAME
    elif type(self.strand) is not Connection:
        self.hub.reporter.callback_failed(self.callback, error)
    elif self.in_error_hook or self.channel.stage > CONNECTED or "on_error" not in hooks_of(self):
        self.hub.reporter.handler_failed(self.strand, self.callback, error)
    else:
        self.in_error_hook = True
        try:
            return call_hook(self, "on_error", (self.strand, error))
        except BaseException as second_error:
            return blame(self, second_error)
    if type(self.strand) is Connection:
        close_connection(<Connection>self.strand, reason, False)
    return None


cdef inline dict hooks_of(Slice self):
    return (<Endpoint>self.channel.endpoint).hooks


cdef object call_hook(Slice self, str name, tuple args):
    hook = hooks_of(self).get(name)
    if hook is None:
        return None
    self.callback = hook
    return hook(*args)


cdef inline bint takes_job(Slice self) except -1:
    if self.jobs_left == 0 or (self.jobs_left <= FOLLOW_UP_JOBS and self.hub.is_pausing):
        return False
    self.job = take_job(self.strand)
    return self.job is not None


cdef inline object run_job(Slice self):
    cdef Job job = self.job
    self.jobs_left -= 1
    self.jobs += type(job) is not Timer or (<Timer>job).when == 0  # ticks are no sign of progress
    with cython.critical_section(job):
        self.callback = job.function
    return job.run()


cdef inline int finish_job(Slice self) except -1:
    job, self.job = self.job, None
    return job.end()


cdef object step(Slice self):
    """Do the strand's next thing, and return what its callback did."""
    cdef Channel* channel = self.channel
    if type(self.strand) is not Connection:
        return run_job(self) if takes_job(self) else NOTHING_TO_DO
    cdef Connection conn = <Connection>self.strand
    if channel.stage == CONNECTING:
        channel.stage = CONNECTED
        return call_hook(self, "on_connect", (conn,))
    if channel.stage == CONNECTED and fr_load8(&channel.reason):
        return call_hook(self, "on_close", (conn, wind_down(conn)))
    if channel.stage >= LEAVING:
        self.queue.set_unsettled(channel, False)
        if channel.stage == LEAVING:
            leave(conn)
        return NOTHING_TO_DO
    if takes_job(self):
        return run_job(self)
    if fr_load8(&channel.drained):
        fr_store8(&channel.drained, False)
        return call_hook(self, "on_drain", (conn,))
    if fr_load8(&channel.paused):
        return stay_paused(self, conn)
    return handle_input(self, conn)


cdef object stay_paused(Slice self, Connection conn):
    if fr_load8(&self.channel.unsettled):
        self.queue.set_unsettled(self.channel, False)
    if fr_load8(&self.channel.input_end) == RESET and buffer_size(conn.pending) == 0:
        if not take_input(self, conn).got_bytes:  # nothing to handle, and nobody to answer
            close_connection(conn, RESET, False)
            return None
    return NOTHING_TO_DO


cdef Intake take_input(Slice self, Connection conn) except *:
    cdef Buffer* taken
    cdef Intake intake = self.queue.take_input(self.channel, &taken)
    if intake.was_throttled:
        conn.wire.ask(self.channel, 0)
    if buffer_size(conn.pending) == 0:
        buffer_free(&conn.pending)
        conn.pending = taken
    elif taken != NULL:
        if not buffer_append(&conn.pending, taken.start, buffer_size(taken)):
            close_connection(conn, OVERLOADED, False)
        buffer_free(&taken)
    return intake


cdef inline bint is_interrupted(Channel* channel) noexcept:
    return fr_load8(&channel.reason) | fr_load8(&channel.paused)


cdef object handle_input(Slice self, Connection conn):
    """Handle messages until one needs attention: this is the hot loop."""
    cdef Channel* channel = self.channel
    cdef Endpoint endpoint = <Endpoint>channel.endpoint
    # A link keeps reading while it writes, or two servers could each wait for the other.
    cdef int64_t high_water = conn.wire.bounds.output_high_water if endpoint.link is None else INT64_MAX
    cdef Intake intake
    cdef PyObject* values[2]
    cdef vectorcallfunc call = NULL
    cdef object last_id = NOTHING_TO_DO, handler = None
    cdef Framing framing = take_up_framing(conn)
    while not is_interrupted(channel):
        if buffer_size(conn.pending) and buffered_of(channel) > high_water:
            conn.wire.ask(channel, WAKE_STRAND)
            return NOTHING_TO_DO
        if fr_load8(&conn.channel.reframed):
            framing = take_up_framing(conn)
        if buffer_size(conn.pending) == 0 or not cut_frame(self, framing, conn.pending):
            if is_interrupted(channel):
                break
            intake = take_input(self, conn)
            if not intake.got_bytes:
                return run_dry(self, conn, intake.input_end)
            continue
        if self.message.id is not last_id:
            last_id = self.message.id
            handler = endpoint.handlers.get(last_id)
            if handler is None and (handler := endpoint.handlers.get(...)) is None:
                self.hub.reporter.unknown_id(conn, last_id)
                close_connection(conn, UNKNOWN_ID, False)
                break
            self.callback = handler
            # A plain function needs none of the general call's look-ups and checks.
            call = PyVectorcall_Function(handler) if PyFunction_Check(handler) else NULL
        self.messages += 1
        values[0], values[1] = <PyObject*>conn, <PyObject*>self.message
        outcome = call(handler, values, 2, NULL) if call else PyObject_Vectorcall(handler, values, 2, NULL)
        if (outcome is not None and outcome is not True) or fr_coarse_ms() != self.tick:
            return outcome
    return None


cdef Framing take_up_framing(Connection conn):
    with cython.critical_section(conn):
        if conn.channel.reframed and conn.pending != NULL:
            conn.pending.progress = 0
        fr_store8(&conn.channel.reframed, False)
        return conn.codec


cdef inline bint cut_frame(Slice self, Framing framing, Buffer* pending) except -1:
    cdef Py_ssize_t size
    if self.message is None or not has_one_owner(<PyObject*>self.message):
        self.message = Message.__new__(Message)
    self.is_cutting = True
    size = framing.cut(pending.start, pending.end - pending.start, &pending.progress,
                       <Message><PyObject*>self.message)
    self.is_cutting = False
    pending.start += size
    return size != 0


cdef object run_dry(Slice self, Connection conn, int input_end):
    """Every whole frame has been handled."""
    cdef Py_ssize_t left = buffer_size(conn.pending)
    if left or self.channel.partial:
        keep_pending(conn)
        hold_partial(conn, buffer_footprint(conn.pending))
    if input_end == 0:
        return NOTHING_TO_DO
    if input_end == SHUTDOWN:
        self.queue.set_unsettled(self.channel, False)
        return NOTHING_TO_DO
    if input_end == PEER and left:
        self.hub.reporter.cut_short(conn, left)
        input_end = BAD_FRAME
    close_connection(conn, <Reason>input_end, False)
    return None
