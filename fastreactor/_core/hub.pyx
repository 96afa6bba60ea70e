from dataclasses import asdict
from weakref import WeakSet

cimport cython
from libc.math cimport INFINITY, ceil

from fastreactor._poll.system cimport fr_coarse_ms, fr_load64

from fastreactor.errors import CloseReason
from fastreactor.limits import check_seconds


@cython.final
cdef class Hub:
    def __cinit__(self, limits, reporter, Hub previous):
        if previous is not None:
            self.ids_used_before = previous.ids_used_before + fr_load64(&previous.opened)
        self.bounds = asdict(limits)
        self.limits = limits
        self.reporter = reporter
        self.wires = []
        self.endpoints = []
        self.link_endpoints = WeakSet()
        self.loop_threads = set()
        self.roster = []
        self.per_address = None if limits.max_connections_per_address is None else {}

    def counters(self):
        closes = {reason: fr_load64(&self.closes[<int>code]) for code, reason in enumerate(CloseReason, 1)}
        opened = fr_load64(&self.opened)
        return {
            "connections": opened - sum(closes.values()),
            "opened": opened,
            "refused": fr_load64(&self.refused),
            "closed": closes,
            "messages_in": fr_load64(&self.messages_in),
            "partial_bytes": fr_load64(&self.partial_bytes),
        }

    def count_progress(self):
        return fr_load64(&self.messages_in) + fr_load64(&self.jobs_run) - len(self.roster)

    def forget_handlers(self):
        """After the run. A channel holds its endpoint where the collector cannot see, so a closed
        connection that a handler had kept would keep that handler, and the server, for good."""
        cdef Endpoint endpoint
        if self.roster or self.loop_threads or self.count_sockets():  # a stuck thread may yet go on
            return
        for endpoint in (*self.endpoints, *self.link_endpoints):
            endpoint.handlers, endpoint.hooks = {}, {}
            if endpoint.link is not None:
                endpoint.link = True

    def note_pulse(self):
        self.pulse = fr_coarse_ms()

    def count_sockets(self):
        return fr_load64(&self.sockets)


@cython.final
cdef class Endpoint:
    def __cinit__(self, framing, dict handlers not None, dict hooks not None, *, ssl=None,
                  server_hostname=None, bint proxy_protocol=False, idle_timeout=None, heartbeat=None,
                  link=None, str path=None, double handshake_timeout=INFINITY):
        self.framing = framing
        self.handlers = handlers
        self.hooks = hooks
        self.ssl = ssl
        self.server_hostname = server_hostname
        self.link = link
        self.path = path
        self.handshake_timeout = handshake_timeout
        self.expects_proxy_header = proxy_protocol
        self.has_greeting = proxy_protocol or ssl is not None
        self.idle_ms = idle_milliseconds(idle_timeout)
        if heartbeat is not None:
            self.heartbeat_interval, self.heartbeat = heartbeat
            self.heartbeat_data = self.heartbeat
            self.heartbeat_size = len(self.heartbeat)


cdef uint32_t idle_milliseconds(object seconds) except? 0:
    if seconds is None:
        return 0
    check_seconds("idle_timeout", seconds)
    return max(1, <uint32_t>ceil(<double>seconds * 1000 - 1e-6))
