from collections.abc import Coroutine

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.object cimport PyObject

from fastreactor._core.channel cimport LOCAL, RETIRED, REVIEW, channel_address, stamp_of
from fastreactor._core.hub cimport Endpoint, idle_milliseconds
from fastreactor._core.jobs cimport post_job
from fastreactor._core.output cimport flush_early
from fastreactor._core.sending cimport add_to_burst, draft_raw, owns, send_frame
from fastreactor._core.session cimport Session
from fastreactor._core.strand cimport Attachment, attach, attachments_of, detach
from fastreactor._core.timers cimport new_timer, start_timer
from fastreactor._core.waiting cimport await_room, wait_for_room
from fastreactor._core.wire cimport Wire, buffered_of
from fastreactor._cpython cimport HAS_GIL, PyMemberDef, PyMethodDef, install_member, install_method
from fastreactor._poll.system cimport fr_load8, fr_load32, fr_now, fr_store8, fr_store32
from fastreactor.framing.codec cimport Call, Draft, Message


@cython.final
cdef class Connection(Strand):
    """One peer. Every method may be called from any thread, and only `wait_writable` blocks."""

    def __repr__(self):
        return f"<Connection {self.id} {self.peer!r}{' closed' if self.closed else ''}>"

    @property
    def peer(self):
        """The other end's `(host, port)`; an empty string on a Unix socket."""
        return address_of(self, False)

    @property
    def local(self):
        """This end's `(host, port)`, or a Unix socket's path."""
        return address_of(self, True)

    @property
    def tls(self):
        """What the TLS handshake settled, or None without TLS."""
        return None if self.channel.session == NULL else (<Session>self.channel.session).tls_info

    @property
    def closed(self):
        """Whether sending has ended."""
        return <bint>fr_load8(&self.channel.refusing)

    @property
    def buffered(self):
        """Bytes queued and not yet handed to the kernel."""
        return 0 if fr_load8(&self.channel.phase) == RETIRED else buffered_of(self.channel)

    @property
    def framing(self):
        """Setting it takes effect from the next frame, in both directions."""
        return current_framing(self)

    @framing.setter
    def framing(self, framing):
        if not isinstance(framing, Framing):
            raise TypeError(f"framing must be a Framing, such as fastreactor.TLV, not {framing!r}")
        with cython.critical_section(self):
            previous, self.codec = self.codec, framing
            if previous is not framing:
                fr_store8(&self.channel.reframed, True)
        if previous is not framing:
            fr_store8(&self.channel.foreign_framing, is_foreign(self, framing))
            for attachment in attachments_of(self):
                (<Attachment>attachment).framing_changed()
            wake(self)  # what was an incomplete frame may now be a whole one

    @property
    def idle_timeout(self):
        """Seconds of silence before closing as `idle`, or None. Setting it restarts the clock."""
        return fr_load32(&self.channel.idle_ms) / 1000.0 or None

    @idle_timeout.setter
    def idle_timeout(self, seconds):
        milliseconds = idle_milliseconds(seconds)
        fr_store32(&self.channel.heard_at, stamp_of(fr_now()))
        fr_store32(&self.channel.idle_ms, milliseconds)
        self.wire.ask(self.channel, REVIEW)

    def write(self, raw, /):
        """Queue bytes as they are, with no framing. False if the connection is closed."""
        cdef Py_buffer view
        cdef Draft draft
        PyObject_GetBuffer(raw, &view, PyBUF_SIMPLE)
        try:
            draft_raw(&draft, <const char*>view.buf, view.len)
            return <bint>send_frame(self.wire, self.channel, &draft, raw) if view.len else not self.closed
        finally:
            PyBuffer_Release(&view)

    def flush(self):
        """Start writing now, without waiting for the handler to return."""
        if owns(self.wire):
            flush_early(self.wire)
        else:
            self.wire.bell.ring()

    def close(self):
        """Deliver what is queued, then close. No further message is handled."""
        close_connection(self, LOCAL, False)

    def abort(self):
        """Reset the connection, dropping what is queued."""
        close_connection(self, LOCAL, True)

    def pause(self):
        """Handle no further message until `resume()`."""
        fr_store8(&self.channel.paused, True)

    def resume(self):
        """Undo `pause()`."""
        if fr_load8(&self.channel.paused):
            fr_store32(&self.channel.heard_at, stamp_of(fr_now()))
            fr_store8(&self.channel.paused, False)
            wake(self)

    def drain(self):
        """Awaitable: wait while output is backed up. False once the connection is closed."""
        return await_room(self)

    def wait_writable(self, timeout=None):
        """Block while output is backed up. False once closed; TimeoutError after `timeout` seconds."""
        return wait_for_room(self, timeout)

    def call_later(self, delay, function, /, *args):
        """Call `function(*args)` between this connection's handlers, unless it closes first."""
        return start_timer(self, delay, function, args, False, True)

    def spawn(self, coroutine, /):
        """Run a coroutine beside this connection's handlers until it closes. Returns the task."""
        if not isinstance(coroutine, Coroutine):
            raise TypeError(f"spawn() takes a coroutine, as in conn.spawn(work(conn)), not {coroutine!r}")
        tasks = self.wire.hub.tasks
        if tasks is None:
            coroutine.close()
            raise RuntimeError(
                "spawn() needs handlers that run on asyncio: make one of them `async def`, "
                "or start an inline server with `await server.serve()`"
            )
        spawned = Spawned(self, tasks, tasks.spawn(coroutine))
        attach(self, spawned)
        return spawned.task


@cython.final
cdef class Spawned(Attachment):
    cdef Connection conn
    cdef object tasks
    cdef object task

    def __cinit__(self, Connection conn not None, tasks, task):
        self.conn = conn
        self.tasks = tasks
        self.task = task
        task.add_done_callback(self.finished)

    def finished(self, task):
        detach(self.conn, self)
        if task.cancelled() or task.exception() is None:
            return
        if fr_load8(&self.conn.channel.reason):
            self.conn.wire.hub.reporter.handler_failed(self.conn, task.get_coro(), task.exception())
        else:
            post_job(self.conn, new_timer(self.conn, task.result, ()), True)  # raises like any handler

    cdef int drop(self, Strand strand) except -1:
        detach(strand, self)
        self.tasks.cancel(self.task)
        return 0


cdef Framing current_framing(Connection conn):
    with cython.critical_section(conn):
        return conn.codec


cdef bint is_foreign(Connection conn, framing) except -1:
    cdef Endpoint endpoint = <Endpoint>conn.channel.endpoint
    return endpoint.heartbeat is not None and repr(framing) != repr(endpoint.framing)


cdef object address_of(Connection conn, bint local):
    if conn.channel.session != NULL:
        header = (<Session>conn.channel.session).proxy_header
        if header is not None and header.peer is not None:
            return header.local if local else header.peer
    address = channel_address(conn.channel, local)
    if address is not None:
        return address
    cdef Endpoint endpoint = <Endpoint>conn.channel.endpoint
    return (endpoint.path or "") if local == (endpoint.link is None) else ""


cdef inline void wake(Connection conn) noexcept:
    conn.wire.queue.schedule(conn.channel)
    conn.wire.queue.bell.ring()


cdef int close_connection(Connection conn, Reason reason, bint abort) except -1:
    cdef bint first = conn.wire.set_closed(conn.channel, reason, abort)
    conn.wire.ask(conn.channel, 0)
    if first:
        wake(conn)
    return drop_attachments(conn)


cdef int drop_attachments(Connection conn) except -1:
    for attachment in attachments_of(conn):
        (<Attachment>attachment).drop(conn)
    return 0


cdef object send_drafted(Connection conn, Call* call, Message request):
    cdef Draft draft
    cdef Framing framing = current_framing(conn)
    body = framing.draft(&draft, call, request)
    return <bint>send_frame(conn.wire, conn.channel, &draft, body)


cdef inline object send_call(Connection conn, Call* call, Message request):
    # The short cut runs no Python code, so the GIL is enough to keep the framing alive.
    cdef bint is_sent = (
        add_to_burst(<Wire><PyObject*>conn.wire, conn.channel, <Framing><PyObject*>conn.codec, call, request)
        if HAS_GIL else add_to_burst(conn.wire, conn.channel, current_framing(conn), call, request)
    )
    return True if is_sent else send_drafted(conn, call, request)


cdef object send(Connection conn, PyObject** values, Py_ssize_t positional, PyObject* names):
    cdef Call call = Call(values, positional, names)
    return send_call(conn, &call, None)


cdef object reply(Connection conn, PyObject** values, Py_ssize_t positional, PyObject* names):
    if positional == 0 or not isinstance(<object>values[0], Message):
        raise TypeError("reply() takes the message being answered first: conn.reply(message, body)")
    cdef Call call = Call(values + 1, positional - 1, names)
    return send_call(conn, &call, <Message>values[0])


cdef PyMethodDef send_method, reply_method
cdef PyMemberDef state_member

install_method(
    Connection, &send_method, b"send", <void*>send,
    b"send($self, body, /, id=None, **fields)\n--\n\nQueue one frame. False if the connection is closed.",
)
install_method(
    Connection, &reply_method, b"reply", <void*>reply,
    b"reply($self, message, body, /, id=None, **fields)\n--\n\n"
    b"Like `send`, with the id and the echo fields of `message`.",
)
# `user_state` lies just before `id`, and Cython gives no address of an object attribute.
install_member(
    Connection, &state_member, b"state",
    <char*>&(<Connection>None).id - <char*><PyObject*>None - sizeof(PyObject*), 0,
)
