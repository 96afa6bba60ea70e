/* What differs between Linux, macOS and Windows. system.pxd says what each call promises. */
#ifndef FASTREACTOR_PLATFORM_H
#define FASTREACTOR_PLATFORM_H

#include <Python.h>
#include <limits.h>
#include <stdint.h>
#include <string.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <winsock2.h>
#include <ws2tcpip.h>
#else
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>
#endif
#ifdef __APPLE__
#include <netinet/tcp.h>
#include <os/lock.h>
#endif
#ifdef __GLIBC__
#include <malloc.h>
#endif

/* ---- Atomics ---- */

#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
/* Aligned volatile accesses are indivisible on 64-bit Windows, and Interlocked calls are full barriers. */
#define FR_LOAD(type, p) (*(volatile type *)(p))
#define FR_STORE(type, p, v) (*(volatile type *)(p) = (v))
static inline uint32_t fr_add32(uint32_t *p, int n) { return (uint32_t)_InterlockedExchangeAdd((long *)p, n) + n; }
static inline int64_t fr_add64(int64_t *p, int64_t n) { return _InterlockedExchangeAdd64(p, n) + n; }
static inline uint32_t fr_exchange32(uint32_t *p, uint32_t v) { return _InterlockedExchange((long *)p, (long)v); }
static inline int fr_replace32(uint32_t *p, uint32_t expected, uint32_t wanted) {
    return _InterlockedCompareExchange((long *)p, (long)wanted, (long)expected) == (long)expected;
}
#else
#define FR_LOAD(type, p) __atomic_load_n(p, __ATOMIC_RELAXED)
#define FR_STORE(type, p, v) __atomic_store_n(p, v, __ATOMIC_RELAXED)
static inline uint32_t fr_add32(uint32_t *p, int n) { return __atomic_add_fetch(p, (uint32_t)n, __ATOMIC_SEQ_CST); }
static inline int64_t fr_add64(int64_t *p, int64_t n) { return __atomic_add_fetch(p, n, __ATOMIC_SEQ_CST); }
static inline uint32_t fr_exchange32(uint32_t *p, uint32_t v) { return __atomic_exchange_n(p, v, __ATOMIC_SEQ_CST); }
static inline int fr_replace32(uint32_t *p, uint32_t expected, uint32_t wanted) {
    return __atomic_compare_exchange_n(p, &expected, wanted, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}
#endif
static inline uint8_t fr_load8(uint8_t *p) { return FR_LOAD(uint8_t, p); }
static inline uint32_t fr_load32(uint32_t *p) { return FR_LOAD(uint32_t, p); }
static inline int64_t fr_load64(int64_t *p) { return FR_LOAD(int64_t, p); }
static inline void fr_store8(uint8_t *p, uint8_t v) { FR_STORE(uint8_t, p, v); }
static inline void fr_store32(uint32_t *p, uint32_t v) { FR_STORE(uint32_t, p, v); }
static inline void fr_store64(int64_t *p, int64_t v) { FR_STORE(int64_t, p, v); }

/* ---- Mutexes ---- */

#if defined(_WIN32)
typedef SRWLOCK fr_mutex;
static inline void fr_mutex_init(fr_mutex *m) { InitializeSRWLock(m); }
static inline void fr_lock(fr_mutex *m) { AcquireSRWLockExclusive(m); }
static inline void fr_unlock(fr_mutex *m) { ReleaseSRWLockExclusive(m); }
#elif defined(__APPLE__)
typedef os_unfair_lock fr_mutex;
static inline void fr_mutex_init(fr_mutex *m) { *m = OS_UNFAIR_LOCK_INIT; }
static inline void fr_lock(fr_mutex *m) { os_unfair_lock_lock(m); }
static inline void fr_unlock(fr_mutex *m) { os_unfair_lock_unlock(m); }
#else
typedef pthread_mutex_t fr_mutex;
static inline void fr_mutex_init(fr_mutex *m) { *m = (fr_mutex)PTHREAD_MUTEX_INITIALIZER; }
static inline void fr_lock(fr_mutex *m) { pthread_mutex_lock(m); }
static inline void fr_unlock(fr_mutex *m) { pthread_mutex_unlock(m); }
#endif

#if defined(CYTHON_TRACE_NOGIL) && CYTHON_TRACE_NOGIL
/* Line tracing takes the GIL while a mutex is held, so whoever waits for the mutex must not keep the GIL. */
static inline void fr_lock_without_gil(fr_mutex *m) {
    PyThreadState *thread = PyGILState_Check() ? PyEval_SaveThread() : NULL;
    fr_lock(m);
    if (thread) PyEval_RestoreThread(thread);
}
#define fr_lock fr_lock_without_gil
#endif

/* ---- Time, threads and the heap ---- */

/* A time-out as poll takes it: rounded up, and -1 for "for ever". */
static inline int fr_milliseconds(double seconds) {
    double exact = seconds * 1000;
    if (seconds < 0) return -1;
    if (!(exact < INT_MAX)) return INT_MAX;
    return (int)exact + ((int)exact < exact);
}

#ifdef _WIN32
static inline double fr_now(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (double)ticks.QuadPart / (double)per_second.QuadPart;
}
static inline uint32_t fr_coarse_ms(void) { return GetTickCount(); }
static inline void fr_sleep(double seconds) { Sleep(seconds > 0 ? (DWORD)fr_milliseconds(seconds) : 0); }
static inline uintptr_t fr_thread_id(void) { return GetCurrentThreadId(); }
#else
#if defined(__APPLE__)
/* The clock of time.monotonic(). Its _APPROX twin stands still until the next context switch. */
#define FR_CLOCK CLOCK_UPTIME_RAW
#define FR_COARSE_CLOCK CLOCK_UPTIME_RAW
#else
#define FR_CLOCK CLOCK_MONOTONIC
#define FR_COARSE_CLOCK CLOCK_MONOTONIC_COARSE
#endif
static inline double fr_now(void) {
    struct timespec now;
    clock_gettime(FR_CLOCK, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
static inline uint32_t fr_coarse_ms(void) {
    struct timespec now;
    clock_gettime(FR_COARSE_CLOCK, &now);
    return (uint32_t)now.tv_sec * 1000u + (uint32_t)now.tv_nsec / 1000000u;
}
static inline void fr_sleep(double seconds) {
    struct timespec left;
    if (!(seconds > 0)) return;
    left.tv_sec = (time_t)seconds;
    left.tv_nsec = (long)((seconds - (double)left.tv_sec) * 1e9);
    while (nanosleep(&left, &left) < 0 && errno == EINTR) {}
}
#if defined(__linux__) && defined(__x86_64__)
static inline uintptr_t fr_thread_id(void) {
    uintptr_t block; /* The ABI has each thread's control block begin with its own address. */
    __asm__("movq %%fs:0, %0" : "=r"(block));
    return block;
}
#else
static inline uintptr_t fr_thread_id(void) { return (uintptr_t)pthread_self(); }
#endif
#endif

static inline void fr_trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

/* ---- Error codes ---- */

#ifdef _WIN32
#define FR_ERROR(name) WSA##name
#define FR_NO_MEMORY WSAENOBUFS
static inline int fr_last_error(void) { return WSAGetLastError(); }
static inline int fr_would_block(int error) { return error == WSAEWOULDBLOCK; }
static inline int fr_out_of_resources(int error) { return error == WSAEMFILE || error == WSAENOBUFS; }
#else
#define FR_ERROR(name) name
#define FR_NO_MEMORY ENOMEM
static inline int fr_last_error(void) { return errno; }
static inline int fr_would_block(int error) { return error == EAGAIN; }
static inline int fr_out_of_resources(int error) {
    return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM;
}
#endif
#define FR_BAD_DESCRIPTOR FR_ERROR(EBADF)
#define FR_INTERRUPTED FR_ERROR(EINTR)

static inline int fr_raise(int error) {
#ifdef _WIN32
    PyErr_SetExcFromWindowsErr(PyExc_OSError, error);
#else
    errno = error;
    PyErr_SetFromErrno(PyExc_OSError);
#endif
    return -1;
}

/* Sets `result` to what `call` returns or to minus its error code, and repeats it when interrupted. */
#define FR_CALL(result, call) \
    do { \
        result = (call); \
        if (result < 0) result = -fr_last_error(); \
    } while (result == -FR_ERROR(EINTR))

/* ---- Addresses ---- */

typedef struct {
    uint8_t size;
    uint16_t port;
    uint8_t host[16];
} fr_address;

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_storage room;
} fr_raw_address;

static inline void fr_unpack_address(const fr_raw_address *raw, fr_address *address) {
    memset(address, 0, sizeof *address);
    if (raw->any.sa_family == AF_INET) {
        address->size = 4;
        address->port = ntohs(raw->v4.sin_port);
        memcpy(address->host, &raw->v4.sin_addr, 4);
    } else if (raw->any.sa_family == AF_INET6) {
        address->size = IN6_IS_ADDR_V4MAPPED(&raw->v6.sin6_addr) ? 4 : 16;
        address->port = ntohs(raw->v6.sin6_port);
        memcpy(address->host, raw->v6.sin6_addr.s6_addr + 16 - address->size, address->size);
    }
}

static inline int fr_socket_address(int fd, int of_peer, fr_address *address) {
    fr_raw_address raw;
    socklen_t size = sizeof raw;
    int result;
    raw.any.sa_family = AF_UNSPEC;
    FR_CALL(result, of_peer ? getpeername(fd, &raw.any, &size) : getsockname(fd, &raw.any, &size));
    fr_unpack_address(&raw, address);
    return result;
}
static inline int fr_local_address(int fd, fr_address *local) { return fr_socket_address(fd, 0, local); }
static inline int fr_peer_address(int fd, fr_address *peer) { return fr_socket_address(fd, 1, peer); }

/* ---- Sockets ---- */

#define FR_MAX_SLICES 64

#ifdef _WIN32
/* Kernel handles have 32 significant bits, so a SOCKET fits in an int. */
#define FR_SHUT_WRITE SD_SEND
typedef WSABUF fr_slice;
#define FR_SLICE_DATA buf
#define FR_SLICE_SIZE len
/* Winsock takes the whole of a send into non-paged memory, whatever the socket's buffer size. */
#define FR_MAX_SEND ((size_t)1 << 20)
static inline void fr_close(int fd) { closesocket(fd); }
#else
#define FR_SHUT_WRITE SHUT_WR
typedef struct iovec fr_slice;
#define FR_SLICE_DATA iov_base
#define FR_SLICE_SIZE iov_len
/* macOS refuses more than INT_MAX bytes instead of sending a part. */
#define FR_MAX_SEND ((size_t)1 << 30)
/* Never repeated: the descriptor is gone even after EINTR, and may have a new owner. */
static inline void fr_close(int fd) { close(fd); }
#endif

#ifdef MSG_NOSIGNAL
#define FR_SEND_FLAGS MSG_NOSIGNAL
#else
#define FR_SEND_FLAGS 0 /* Windows has no SIGPIPE, and older macOS relies on SO_NOSIGPIPE. */
#endif

/* A slice that is cut short here fills a send by itself, so nothing that follows it goes out. */
static inline void fr_slice_set(fr_slice *slice, const char *data, size_t size) {
    slice->FR_SLICE_DATA = (char *)data;
    slice->FR_SLICE_SIZE = (uint32_t)(size < FR_MAX_SEND ? size : FR_MAX_SEND);
}

static inline Py_ssize_t fr_send_slices(int fd, fr_slice *slices, int count) {
#ifdef _WIN32
    DWORD sent;
    return WSASend(fd, slices, count, &sent, 0, NULL, NULL) ? -1 : (Py_ssize_t)sent;
#else
    struct msghdr message;
    /* The kernel has less to copy and check for a plain send. */
    if (count == 1) return send(fd, slices->iov_base, slices->iov_len, FR_SEND_FLAGS);
    memset(&message, 0, sizeof message);
    message.msg_iov = slices;
    message.msg_iovlen = count;
    return sendmsg(fd, &message, FR_SEND_FLAGS);
#endif
}

static inline Py_ssize_t fr_send(int fd, fr_slice *slices, int count) {
    Py_ssize_t result;
    size_t total = 0;
    int taken = 0;
    while (taken < count && total < FR_MAX_SEND) total += slices[taken++].FR_SLICE_SIZE;
    FR_CALL(result, fr_send_slices(fd, slices, taken));
    return result;
}

static inline Py_ssize_t fr_receive(int fd, char *into, size_t room) {
    Py_ssize_t result;
    FR_CALL(result, recv(fd, into, (int)(room < INT_MAX ? room : INT_MAX), 0));
    return result;
}

static inline int fr_accept_prepared(int listener, struct sockaddr *peer, socklen_t *size) {
#if defined(__linux__)
    return accept4(listener, peer, size, SOCK_NONBLOCK | SOCK_CLOEXEC);
#elif defined(_WIN32)
    u_long on = 1;
    SOCKET fd = accept(listener, peer, size);
    if (fd == INVALID_SOCKET) return -1;
    SetHandleInformation((HANDLE)fd, HANDLE_FLAG_INHERIT, 0);
    ioctlsocket(fd, FIONBIO, &on);
    return (int)fd;
#else
    int on = 1, idle, fd = accept(listener, peer, size);
    socklen_t length = sizeof idle;
    if (fd < 0) return -1;
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    ioctl(fd, FIONBIO, &on);
    setsockopt(fd, SOL_SOCKET, SO_NOSIGPIPE, &on, sizeof on);
    /* The one keepalive setting that macOS does not pass on from a listener. */
    if (!getsockopt(listener, IPPROTO_TCP, TCP_KEEPALIVE, &idle, &length))
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPALIVE, &idle, length);
    return fd;
#endif
}

static inline int fr_accept(int listener, fr_address *peer) {
    fr_raw_address raw;
    int fd;
    do {
        socklen_t size = sizeof raw;
        raw.any.sa_family = AF_UNSPEC;
        FR_CALL(fd, fr_accept_prepared(listener, &raw.any, &size));
        /* A peer that gave up while it waited says nothing about the listener. */
    } while (fd == -FR_ERROR(ECONNABORTED) || fd == -FR_ERROR(ECONNRESET));
    fr_unpack_address(&raw, peer);
    return fd;
}

static inline int fr_shutdown_write(int fd) {
    int result;
    FR_CALL(result, shutdown(fd, FR_SHUT_WRITE));
    return result;
}

static inline void fr_close_with_reset(int fd) {
    struct linger at_once = {1, 0};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, (const char *)&at_once, sizeof at_once);
    fr_close(fd);
}

/* ---- Bytes in the kernel ---- */

#ifdef _WIN32
static inline uint32_t fr_unread(int fd) {
    u_long size;
    return ioctlsocket(fd, FIONREAD, &size) ? 0 : size;
}
#else
static inline uint32_t fr_unread(int fd) {
    int size;
    return ioctl(fd, FIONREAD, &size) ? 0 : size;
}
#endif

#if defined(__linux__)
#define FR_SIOCOUTQNSD 0x894B /* from linux/sockios.h, which musl systems may lack */
static inline uint32_t fr_unsent(int fd) {
    int size;
    return ioctl(fd, FR_SIOCOUTQNSD, &size) ? 0 : size;
}
static inline uint32_t fr_unacknowledged(int fd) {
    int size;
    socklen_t length = sizeof size;
    /* Only TCP answers the first call. A Unix socket would count what the peer already holds. */
    return getsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &size, &length) || ioctl(fd, TIOCOUTQ, &size) ? 0 : size;
}
#elif defined(__APPLE__)
static inline uint32_t fr_unsent(int fd) { return 0; }
static inline uint32_t fr_unacknowledged(int fd) {
    int size;
    socklen_t length = sizeof size;
    return getsockopt(fd, SOL_SOCKET, SO_NWRITE, &size, &length) ? 0 : size;
}
#else
static inline uint32_t fr_unsent(int fd) { return 0; }
static inline uint32_t fr_unacknowledged(int fd) { return 0; }
#endif

/* ---- Waiting and waking ---- */

#ifdef _WIN32
/* Winsock's POLLIN includes out-of-band data, which nothing would ever read. */
#define FR_POLLIN POLLRDNORM
static inline int fr_poll(struct pollfd *watched, unsigned int count, int milliseconds) {
    int found, idle = 0;
    unsigned int i;
    if (!count) { /* WSAPoll refuses an empty array. */
        Sleep(milliseconds < 0 ? INFINITE : (DWORD)milliseconds);
        return 0;
    }
    found = WSAPoll(watched, count, milliseconds);
    /* A mere FIN is a POLLHUP, asked for or not. Writing to a slow, half-closed peer must not spin. */
    for (i = 0; i < count; i++) idle += watched[i].revents == POLLHUP && !(watched[i].events & FR_POLLIN);
    if (found > 0 && idle == found && milliseconds) Sleep(1);
    return found;
}
#else
#define FR_POLLIN POLLIN
#define fr_poll poll
#endif

/* A failure means that the counter or the buffer is full, so a wake-up is already on its way. */
static inline void fr_wake(int fd, int is_eventfd) {
    Py_ssize_t result;
#ifdef __linux__
    uint64_t one = 1;
    if (is_eventfd) {
        FR_CALL(result, write(fd, &one, sizeof one));
        return;
    }
#endif
    FR_CALL(result, send(fd, "", 1, FR_SEND_FLAGS));
}

static inline void fr_clear_wake(int fd, int is_eventfd) {
    char discarded[256];
#ifdef __linux__
    if (is_eventfd) {
        Py_ssize_t result;
        FR_CALL(result, read(fd, discarded, sizeof(uint64_t)));
        return;
    }
#endif
    while (fr_receive(fd, discarded, sizeof discarded) == (Py_ssize_t)sizeof discarded) {}
}

static inline void fr_wait_readable(int fd, double timeout) {
    struct pollfd watched;
    watched.fd = fd;
    watched.events = FR_POLLIN;
    fr_poll(&watched, 1, fr_milliseconds(timeout));
}

#endif
