cimport cython
from cpython.buffer cimport PyBUF_READ, PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.string cimport memmove

from fastreactor._core.outbox cimport Segment, outbox_append, outbox_consume

from fastreactor._core.proxy import parse_proxy_header
from fastreactor._core.tls_info import TlsInfo

cdef enum:
    RECORD = 16384
    RECORD_HEADER = 5  # it ends in the length of the rest
    # A memory BIO keeps its largest size for good, so it is never given more than a record.
    FEED = RECORD + 512
    SEAL_AHEAD = 256 << 10

cdef object ssl = None


@cython.final
cdef class Session:
    def __cinit__(self, Endpoint endpoint not None):
        self.endpoint = endpoint
        self.encrypted = endpoint.ssl is not None
        self.greeted = not endpoint.has_greeting
        if endpoint.expects_proxy_header:
            self.preamble = b""

    cdef Py_ssize_t receive(self, Pool* pool, char* into, Py_ssize_t size) noexcept:
        cdef char* data = into + HEADROOM
        cdef char* end = data + size
        cdef char* filled = into
        self.stalled = False
        try:
            if self.preamble is not None:
                data += read_proxy_header(self, data[:size])
                if self.preamble is not None:
                    return 0
            if not self.encrypted:
                self.greeted = True
                memmove(into, data, end - data)
                return end - data
            try:
                decrypt(self, data, end, &filled)
            finally:
                collect(self, pool)  # handshake messages, or the alert that explains a failure
        except BaseException as error:
            self.error = error.with_traceback(None)
        return filled - into

    cdef int seal(self, Pool* pool, Outbox* plain, bint closing) except -1:
        cdef Py_ssize_t size
        cdef Segment* first
        if self.error is not None:  # TLS can send no more, but the messages before the fault still count
            outbox_consume(pool, plain, plain.size)
        while plain.size and self.sealed.size < SEAL_AHEAD:
            first = plain.tail.next
            size = min(<Py_ssize_t>RECORD, first.end - first.start)
            try:
                size = self.tls.write(PyMemoryView_FromMemory(first.start, size, PyBUF_READ))
            except ssl.SSLWantReadError:
                self.stalled = True
                return collect(self, pool)
            outbox_consume(pool, plain, size)
            self.sealed_payload = True
            collect(self, pool)
        if closing and plain.size == 0 and not self.said_goodbye:
            self.said_goodbye = True
            if self.greeted and self.error is None:
                try:
                    self.tls.unwrap()
                except ssl.SSLError:
                    pass  # it wants the peer's close_notify too, which nobody needs to wait for
                collect(self, pool)
        return 0


cdef Py_ssize_t read_proxy_header(Session session, bytes data) except -1:
    """Returns how much of `data` belongs to the header."""
    cdef Py_ssize_t earlier = len(session.preamble)
    session.preamble += data
    session.proxy_header = parse_proxy_header(session.preamble)
    if session.proxy_header is None:
        return len(data)
    session.preamble = None
    return session.proxy_header.size - earlier


cdef int start_tls(Session session) except -1:
    global ssl
    if ssl is None:
        import ssl
    session.incoming, session.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    session.tls = session.endpoint.ssl.wrap_bio(
        session.incoming, session.outgoing, session.endpoint.link is None, session.endpoint.server_hostname
    )
    return 0


cdef void follow_records(Session session, const unsigned char* data, Py_ssize_t size) noexcept:
    # The engine does not tell an EOF between records from one that cuts a record short.
    cdef Py_ssize_t step, at = 0
    while at < size:
        if session.header_seen < RECORD_HEADER:
            session.header_seen += 1
            session.record_left = (session.record_left << 8 | data[at]) & 0xFFFF
            at += 1
        else:
            step = min(<Py_ssize_t>session.record_left, size - at)
            session.record_left -= <int>step
            at += step
        if session.header_seen == RECORD_HEADER and session.record_left == 0:
            session.header_seen = 0


cdef int decrypt(Session session, char* data, char* end, char** filled) except -1:
    cdef Py_ssize_t size
    if session.tls is None:
        start_tls(session)
    follow_records(session, <unsigned char*>data, end - data)
    while True:
        size = min(<Py_ssize_t>FEED, end - data)
        session.incoming.write(PyMemoryView_FromMemory(data, size, PyBUF_READ))
        data += size
        try:
            read_records(session, filled, data)
        except ssl.SSLWantReadError:
            pass
        if data == end or session.ended:
            return 0


cdef int read_records(Session session, char** filled, char* limit) except -1:
    cdef Py_ssize_t size
    if not session.greeted:
        session.tls.do_handshake()
        session.tls_info = TlsInfo.of(session.tls)
        session.greeted = True
    # Each read takes a whole record, so asking the BIO spares the cost of an exception.
    while session.incoming.pending and not session.ended:
        if filled[0] == limit:
            raise ValueError("a record grew when it was decrypted: TLS compression is not supported")
        size = session.tls.read(RECORD, PyMemoryView_FromMemory(filled[0], limit - filled[0], PyBUF_WRITE))
        filled[0] += size
        session.ended = size == 0
    return 0


cdef int collect(Session session, Pool* pool) except -1:
    if session.outgoing is None or not session.outgoing.pending:
        return 0
    cdef bytes ciphertext = session.outgoing.read()
    if not outbox_append(pool, &session.sealed, ciphertext, len(ciphertext), 0):
        raise MemoryError
    return 0
