// The load generator's parts: connections (wire.c), traffic patterns (patterns.c), rounds (load.c).
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct {
    int port, connections, talkers;
    double rate;  // requests offered per second, or 0 for a closed loop
    bool tls, sleeps;
    char *request;  // what a connection sends at once, and must get back
    size_t request_size;
} Options;

typedef struct {
    int fd;
    void *tls;
    bool wants_write;
    uint64_t queued, sent, received;  // bytes, counted from the start of the round
    double since;
} Conn;

extern Options options;

// load.c
double now(void);
void record_latency(double seconds);
_Noreturn void fail(const char *why);

// wire.c. No call blocks.
enum { END_OF_STREAM = -1, MOST_READY = 1024 };
void wire_start(void);
void wire_open(Conn *conn);
size_t wire_send(Conn *conn, const char *data, size_t size);
ssize_t wire_receive(Conn *conn, char *data, size_t size);  // 0 when nothing has arrived
bool wire_has_more(Conn *conn);                             // input that the poller cannot see
void wire_finish(Conn *conn);                               // half-close
void wire_close(Conn *conn);
void wire_watch(Conn *conn);
void wire_want_write(Conn *conn, bool wanted);
int wire_wait(Conn **ready, double until);
void wire_check_progress(void);  // fails once the server has been silent for too long
void wire_note_progress(void);

// patterns.c. A round leaves nothing in flight, and returns how many requests, deliveries or
// connections it completed.
void connect_all(Conn *conns);
long echo_round(Conn *conns, double end);
long paced_round(Conn *conns, double end);
long fanout_round(Conn *conns, double end);
long churn_round(Conn *conns, double end);
