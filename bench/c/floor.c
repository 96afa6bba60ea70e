// The least an epoll server can do: copy bytes back, with no framing and no handler.
// usage: floor PORT [spin]
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

static int poller;

static void watch(int fd) { epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}); }

// Sends block, which is safe because every client here keeps reading.
static void echo(int fd) {
    static char buffer[1 << 18];
    ssize_t size = recv(fd, buffer, sizeof buffer, 0), sent = 0;
    for (ssize_t at = 0; at < size && sent >= 0; at += sent) sent = send(fd, buffer + at, size - at, MSG_NOSIGNAL);
    if (size <= 0 || sent < 0) close(fd);
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    int listener = socket(AF_INET, SOCK_STREAM, 0), timeout = argc > 2 ? 0 : -1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct sockaddr_in address = {AF_INET, htons(atoi(argv[1])), {htonl(INADDR_LOOPBACK)}, {0}};
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 4096)) {
        perror("listen");
        return 1;
    }
    poller = epoll_create1(0);
    watch(listener);
    for (struct epoll_event events[1024];;) {
        for (int i = 0, count = epoll_wait(poller, events, 1024, timeout); i < count; i++) {
            if (events[i].data.fd == listener) watch(accept(listener, NULL, NULL));
            else echo(events[i].data.fd);
        }
    }
}
