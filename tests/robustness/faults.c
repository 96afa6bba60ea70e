/* An LD_PRELOAD library that makes fastreactor's own system calls and allocations fail now and then.
 * Calls from anywhere else, such as the interpreter and the test's peers, go through untouched. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <poll.h>
#include <stdint.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

/* In the order of Fault in faulty_server.py. */
enum { SHORT = 1, INTERRUPTED = 2, WOULD_BLOCK = 4, NO_BUFFERS = 8, ACCEPT = 16, WATCH = 32, MEMORY = 64 };

static struct { uintptr_t start, size; } engine[256];
static int engine_parts;
static _Atomic int faults, one_in, injected;
static _Atomic uint64_t draws;

static int note_code(struct dl_phdr_info *library, size_t size, void *folder) {
    if (strncmp(library->dlpi_name, folder, strlen(folder))) return 0;
    for (const ElfW(Phdr) *part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; part++) {
        if (part->p_type != PT_LOAD || !(part->p_flags & PF_X)) continue;
        engine[engine_parts].start = library->dlpi_addr + part->p_vaddr;
        engine[engine_parts++].size = part->p_memsz;
    }
    return 0;
}

/* Aims at the extensions that have been loaded from `folder`. */
void faults_aim(char *folder) { dl_iterate_phdr(note_code, folder); }

/* Returns how many were injected since the last call. */
int faults_set(int kinds, int rarity) {
    one_in = rarity;
    faults = kinds;
    return __atomic_exchange_n(&injected, 0, __ATOMIC_SEQ_CST);
}

static uint32_t draw(void) {
    uint64_t mixed = ++draws * 0x9E3779B97F4A7C15u;
    return (mixed ^ mixed >> 31) * 0xBF58476D1CE4E5B9u >> 32;
}

/* The engine's wake-up sockets are not TCP, and a wake-up cannot fail in these ways. */
static int is_tcp(int fd) {
    int domain;
    socklen_t size = sizeof domain;
    return !getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size) && domain != AF_UNIX;
}

static int strikes(int kind, int error, void *caller) {
    if (!(faults & kind)) return 0;
    for (int i = 0; i < engine_parts; i++) {
        if ((uintptr_t)caller - engine[i].start >= engine[i].size) continue;
        if (draw() % one_in) return 0;
        injected++;
        errno = error;
        return 1;
    }
    return 0;
}

#define STRIKES(kind, error) strikes(kind, error, __builtin_return_address(0))
#define TRANSFER_FAILS(fd) \
    (STRIKES(INTERRUPTED, EINTR) || \
     (is_tcp(fd) && (STRIKES(WOULD_BLOCK, EAGAIN) || STRIKES(NO_BUFFERS, draw() % 2 ? ENOBUFS : ENOMEM))))
#define REAL(name) \
    ({ \
        static __typeof__(name) *_Atomic real; \
        if (!real) real = dlsym(RTLD_NEXT, #name); \
        real; \
    })

/* Often just a few bytes, which cuts headers. */
static size_t shortened(size_t size) { return size ? 1 + draw() % (draw() % 2 && size > 8 ? 8 : size) : 0; }

ssize_t recv(int fd, void *into, size_t room, int flags) {
    if (TRANSFER_FAILS(fd)) return -1;
    if (is_tcp(fd) && STRIKES(SHORT, 0)) room = shortened(room);
    return REAL(recv)(fd, into, room, flags);
}

ssize_t send(int fd, const void *data, size_t size, int flags) {
    if (TRANSFER_FAILS(fd)) return -1;
    return REAL(send)(fd, data, STRIKES(SHORT, 0) ? shortened(size) : size, flags);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
    struct msghdr part = *message;
    struct iovec slices[message->msg_iovlen];
    if (TRANSFER_FAILS(fd)) return -1;
    if (STRIKES(SHORT, 0)) {
        part.msg_iov = memcpy(slices, message->msg_iov, sizeof slices);
        part.msg_iovlen = shortened(part.msg_iovlen);
        slices[part.msg_iovlen - 1].iov_len = shortened(slices[part.msg_iovlen - 1].iov_len);
    }
    return REAL(sendmsg)(fd, &part, flags);
}

int accept4(int listener, __SOCKADDR_ARG peer, socklen_t *size, int flags) {
    static const int errors[] = {ECONNABORTED, EPROTO, EPERM, ENETDOWN, EMFILE, ENOBUFS};
    if (STRIKES(INTERRUPTED, EINTR) || STRIKES(WOULD_BLOCK, EAGAIN) || STRIKES(ACCEPT, errors[draw() % 6])) return -1;
    return REAL(accept4)(listener, peer, size, flags);
}

int epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event) {
    if (operation != EPOLL_CTL_DEL && STRIKES(WATCH, ENOSPC)) return -1;
    return REAL(epoll_ctl)(epoll, operation, fd, event);
}

int epoll_wait(int epoll, struct epoll_event *events, int room, int timeout) {
    return STRIKES(INTERRUPTED, EINTR) ? -1 : REAL(epoll_wait)(epoll, events, room, timeout);
}

int poll(struct pollfd *watched, nfds_t count, int timeout) {
    return STRIKES(INTERRUPTED, EINTR) ? -1 : REAL(poll)(watched, count, timeout);
}

void *malloc(size_t size) { return STRIKES(MEMORY, ENOMEM) ? NULL : REAL(malloc)(size); }
void *calloc(size_t count, size_t size) { return STRIKES(MEMORY, ENOMEM) ? NULL : REAL(calloc)(count, size); }
void *realloc(void *block, size_t size) { return STRIKES(MEMORY, ENOMEM) ? NULL : REAL(realloc)(block, size); }
