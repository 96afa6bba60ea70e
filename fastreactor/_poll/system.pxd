# Everything that differs between platforms, apart from the pollers. See platform.h.
#
# Sockets are non-blocking, close-on-exec and never raise SIGPIPE. Calls retry when interrupted.
# A call that fails returns minus the system's error code.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uintptr_t


cdef extern from "platform.h" nogil:
    # Seconds, monotonic, from an arbitrary start.
    double fr_now()
    # Milliseconds, monotonic, wrapping. The cheapest clock there is: it may advance in steps of several.
    uint32_t fr_coarse_ms()
    void fr_sleep(double seconds)
    # Never 0. Cheap enough for every message.
    uintptr_t fr_thread_id()
    # Hands freed heap back to the system, where the allocator does not do so itself.
    void fr_trim_heap()

    ctypedef struct fr_mutex:
        pass
    void fr_mutex_init(fr_mutex*)  # needs no destruction
    void fr_lock(fr_mutex*)
    void fr_unlock(fr_mutex*)

    # Atomics. Loads and stores are relaxed; the rest are sequentially consistent.
    uint8_t fr_load8(uint8_t*)
    void fr_store8(uint8_t*, uint8_t)
    uint32_t fr_load32(uint32_t*)
    void fr_store32(uint32_t*, uint32_t)
    uint32_t fr_add32(uint32_t*, int)  # returns the new value
    uint32_t fr_exchange32(uint32_t*, uint32_t)  # returns the old value
    bint fr_replace32(uint32_t*, uint32_t expected, uint32_t wanted)
    int64_t fr_load64(int64_t*)
    void fr_store64(int64_t*, int64_t)
    int64_t fr_add64(int64_t*, int64_t)  # returns the new value

    # A time-out as poll takes it: rounded up, and -1 for "for ever".
    int fr_milliseconds(double seconds)

    # Positive error codes: errno, or Winsock's on Windows.
    int fr_last_error()
    enum:
        FR_BAD_DESCRIPTOR
        FR_INTERRUPTED
        FR_NO_MEMORY
    # These take a positive error code.
    bint fr_would_block(int error)
    bint fr_out_of_resources(int error)  # descriptors, kernel buffers or memory: worth retrying later

    ctypedef struct fr_address:
        uint8_t size  # of `host`: 4, 16, or 0 for a Unix socket. IPv4-mapped addresses come as IPv4.
        uint16_t port  # in host order
        uint8_t host[16]

    ctypedef struct fr_slice:
        pass
    enum: FR_MAX_SLICES
    void fr_slice_set(fr_slice*, const char* data, size_t size)

    # The new socket has its listener's no-delay and keepalive settings.
    int fr_accept(int listener, fr_address* peer)
    int fr_local_address(int fd, fr_address* local)
    int fr_peer_address(int fd, fr_address* peer)
    Py_ssize_t fr_receive(int fd, char* into, size_t room)
    Py_ssize_t fr_send(int fd, fr_slice* slices, int count)
    int fr_shutdown_write(int fd)
    void fr_close(int fd)
    void fr_close_with_reset(int fd)
    # Bytes in the kernel: waiting to be read; not yet put on the wire; not yet acknowledged.
    # Each is 0 on failure, and where the platform cannot tell.
    uint32_t fr_unread(int fd)
    uint32_t fr_unsent(int fd)
    uint32_t fr_unacknowledged(int fd)

    # Wake-ups go through an eventfd where `is_eventfd`, else through a socket pair.
    void fr_wake(int fd, bint is_eventfd)
    void fr_clear_wake(int fd, bint is_eventfd)
    # Blocks until `fd` is readable, a signal arrives or `timeout` seconds pass (for ever if negative).
    void fr_wait_readable(int fd, double timeout)


cdef extern from "platform.h":
    # Raises the OSError for a positive error code. Needs the GIL.
    int fr_raise(int error) except -1
