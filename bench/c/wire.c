// Non-blocking loopback connections, plain or (built with -DWITH_TLS) through OpenSSL.
#define _GNU_SOURCE
#include "load.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { SOURCE_ADDRESSES = 64, STALL_SECONDS = 15 };

static int poller;
static bool progressed;

static _Noreturn void fail_in(const char *call) {
    char why[200];
    snprintf(why, sizeof why, "%s: %m", call);
    fail(why);
}

#ifdef WITH_TLS
#include <openssl/ssl.h>

static void tls_open(Conn *conn) {
    static SSL_CTX *context;
    if (!context) {
        context = SSL_CTX_new(TLS_client_method());
        SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
        SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
        SSL_CTX_set_read_ahead(context, 1);
    }
    conn->tls = SSL_new(context);
    SSL_set_fd(conn->tls, conn->fd);
    SSL_set_connect_state(conn->tls);
}

// Restates an OpenSSL result the way send() and recv() would.
static ssize_t tls_result(Conn *conn, int result) {
    if (result > 0) return result;
    int error = SSL_get_error(conn->tls, result);
    if (error == SSL_ERROR_ZERO_RETURN) return 0;
    errno = error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ? EAGAIN : EPROTO;
    return -1;
}
#else
#define tls_open(conn) fail("built without TLS")
#define tls_result(conn, result) 0
#define SSL_has_pending(tls) false
#define SSL_shutdown(tls) (void)0
#define SSL_free(tls) (void)0
#endif

void wire_start(void) {
    poller = epoll_create1(0);
    prctl(PR_SET_TIMERSLACK, 1);  // a late wake-up would count as the server's latency
}

void wire_open(Conn *conn) {
    // connect() slows down sharply once half of one address's ports are taken.
    static unsigned opened;
    struct sockaddr_in source = {.sin_family = AF_INET}, server = source;
    source.sin_addr.s_addr = htonl(INADDR_LOOPBACK + opened++ % SOURCE_ADDRESSES);
    server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    server.sin_port = htons(options.port);

    *conn = (Conn){.fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), .since = now()};
    if (conn->fd < 0) fail_in("socket");
    setsockopt(conn->fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
    setsockopt(conn->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    // Exiting then resets what is still open, which leaves no TIME_WAIT behind.
    setsockopt(conn->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    if (bind(conn->fd, (void *)&source, sizeof source)) fail_in("bind");
    if (connect(conn->fd, (void *)&server, sizeof server) && errno != EINPROGRESS) fail_in("connect");
    if (options.tls) tls_open(conn);
}

size_t wire_send(Conn *conn, const char *data, size_t size) {
    ssize_t sent =
        conn->tls ? tls_result(conn, SSL_write(conn->tls, data, size)) : send(conn->fd, data, size, 0);
    if (sent < 0 && errno != EAGAIN) fail_in("send");
    return sent < 0 ? 0 : sent;
}

ssize_t wire_receive(Conn *conn, char *data, size_t size) {
    ssize_t received =
        conn->tls ? tls_result(conn, SSL_read(conn->tls, data, size)) : recv(conn->fd, data, size, 0);
    if (received < 0 && errno != EAGAIN) fail_in("recv");
    if (received < 0) return 0;
    progressed = true;
    return received ? received : END_OF_STREAM;
}

bool wire_has_more(Conn *conn) { return conn->tls && SSL_has_pending(conn->tls); }

void wire_finish(Conn *conn) {
    if (conn->tls) SSL_shutdown(conn->tls);
    shutdown(conn->fd, SHUT_WR);
}

void wire_close(Conn *conn) {
    SSL_free(conn->tls);
    close(conn->fd);
    conn->fd = -1;
}

void wire_watch(Conn *conn) {
    if (epoll_ctl(poller, EPOLL_CTL_ADD, conn->fd, &(struct epoll_event){EPOLLIN, {conn}})) fail_in("epoll_ctl");
}

void wire_want_write(Conn *conn, bool wanted) {
    if (wanted == conn->wants_write) return;
    conn->wants_write = wanted;
    epoll_ctl(poller, EPOLL_CTL_MOD, conn->fd, &(struct epoll_event){EPOLLIN | (wanted ? EPOLLOUT : 0), {conn}});
}

// By default this never sleeps, so that the server never pays to wake us.
int wire_wait(Conn **ready, double until) {
    static struct epoll_event events[MOST_READY];
    if (options.sleeps) {
        double wait = until - now();
        struct timespec timeout = {0, wait < 0 ? 0 : wait > 0.1 ? 1e8 : wait * 1e9};
        ppoll(&(struct pollfd){poller, POLLIN, 0}, 1, &timeout, NULL);
    }
    int count = epoll_wait(poller, events, MOST_READY, 0);
    for (int i = 0; i < count; i++) ready[i] = events[i].data.ptr;
    wire_check_progress();
    return count;
}

void wire_note_progress(void) { progressed = true; }

void wire_check_progress(void) {
    static double last_progress;
    if (progressed) last_progress = now();
    else if (now() - last_progress > STALL_SECONDS) fail("missing reply: the server has gone silent");
    progressed = false;
}
