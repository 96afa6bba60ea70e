// The traffic patterns. A connection's stream is the request over and over, and so is its answer.
#include "load.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define EACH(conn, first, count) for (Conn *conn = (first); conn < (first) + (count); conn++)

static char input[1 << 18];
static Conn *ready[MOST_READY];

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static size_t receive(Conn *conn, char *into, size_t room) {
    ssize_t size = wire_receive(conn, into, room);
    if (size == END_OF_STREAM) fail("missing reply: the server closed a connection");
    return size;
}

static void send_queued(Conn *conn) {
    while (conn->sent < conn->queued) {
        size_t at = conn->sent % options.request_size, wanted = options.request_size - at;
        size_t sent = wire_send(conn, options.request + at, wanted);
        conn->sent += sent;
        if (sent < wanted && !(sent && conn->tls)) return;  // TLS takes one record at a time
    }
}

static void check_echo(Conn *conn) {
    size_t size;
    do {
        size = receive(conn, input, sizeof input);
        if (conn->received + size > conn->sent) fail("wrong reply: more bytes than were sent");
        for (size_t done = 0, part; done < size; done += part, conn->received += part) {
            size_t at = conn->received % options.request_size;
            part = least(size - done, options.request_size - at);
            if (memcmp(input + done, options.request + at, part)) fail("wrong reply: the bytes differ");
        }
    } while (size && wire_has_more(conn));
}

static void push(Conn *conn) {
    send_queued(conn);
    wire_want_write(conn, conn->sent < conn->queued);
}

static void ask(Conn *conn) {
    conn->queued += options.request_size;
    push(conn);
}

static void advance(Conn *conn) {
    if (conn->wants_write) push(conn);
    check_echo(conn);
}

// Opens connections and has the request answered on each, which proves that it was accepted.
static void open_and_greet(Conn *conns, int count) {
    EACH(conn, conns, count) {
        wire_open(conn);
        conn->queued = options.request_size;
    }
    for (bool waiting = true; waiting; wire_check_progress()) {
        waiting = false;
        EACH(conn, conns, count) {
            if (conn->received == conn->queued) continue;
            send_queued(conn);
            if (conn->sent) check_echo(conn);
            waiting = true;
        }
    }
}

void connect_all(Conn *conns) {
    wire_note_progress();
    for (int opened = 0; opened < options.connections; opened += 64)
        open_and_greet(conns + opened, least(64, options.connections - opened));
    EACH(conn, conns, options.connections) wire_watch(conn);
}

// A closed loop: each connection asks again as soon as it has its whole answer.
long echo_round(Conn *conns, double end) {
    long answered = 0;
    EACH(conn, conns, options.connections) {
        conn->since = now();
        ask(conn);
    }
    for (int waiting = options.connections; waiting;) {
        for (int i = 0, count = wire_wait(ready, INFINITY); i < count; i++) {
            Conn *conn = ready[i];
            uint64_t before = conn->received;
            advance(conn);
            if (conn->received == before || conn->received < conn->queued) continue;
            double time = now();
            record_latency(time - conn->since);
            answered++;
            conn->since = time;
            if (time < end) ask(conn);
            else waiting--;
        }
    }
    return answered;
}

// An open loop. Latency runs from when a request was due, not from when it could be sent, so a
// stall is charged to every request that it delays.
long paced_round(Conn *conns, double end) {
    double start = now();
    long total = ceil((end - start) * options.rate), asked = 0, answered = 0;
    while (answered < total) {
        for (int burst = 0; burst < 16 && asked < total && start + asked / options.rate <= now(); burst++)
            ask(&conns[asked++ % options.connections]);
        double next = asked < total ? start + asked / options.rate : INFINITY;
        for (int i = 0, count = wire_wait(ready, next); i < count; i++) {
            Conn *conn = ready[i];
            uint64_t nth = conn->received / options.request_size;
            advance(conn);
            for (; nth < conn->received / options.request_size; nth++, answered++)
                record_latency(now() - start - (nth * options.connections + (conn - conns)) / options.rate);
        }
    }
    return answered;
}

// Waves of connections that each have the request (if any) answered, half-close and see the server close.
long churn_round(Conn *conns, double end) {
    long closed = 0;
    do {
        open_and_greet(conns, options.connections);
        EACH(conn, conns, options.connections) wire_finish(conn);
        for (long goal = closed + options.connections; closed < goal; wire_check_progress()) {
            EACH(conn, conns, options.connections) {
                ssize_t size = conn->fd < 0 ? 0 : wire_receive(conn, input, sizeof input);
                if (size > 0) fail("wrong reply: more bytes than were sent");
                if (size != END_OF_STREAM) continue;
                record_latency(now() - conn->since);
                wire_close(conn);
                closed++;
            }
        }
    } while (now() < end);
    return closed;
}

// Fan-out. The request is one TLV frame; a talker sends it with id 2 and a Stamp opening its body.
typedef struct { uint32_t talker, wave; } Stamp;
enum { TLV_HEADER = 4, SAY = 2, STAMP_END = TLV_HEADER + sizeof(Stamp) };

static struct {
    uint32_t wave;
    uint32_t *heard;  // by member and talker: the last wave delivered
    char *frame;
    char *partial;  // by member: the start of a frame
} chat;

static void check_delivery(const char *frame, size_t member) {
    Stamp stamp;
    memcpy(&stamp, frame + TLV_HEADER, sizeof stamp);
    if (memcmp(frame, chat.frame, TLV_HEADER) || stamp.talker >= (uint32_t)options.talkers ||
        memcmp(frame + STAMP_END, chat.frame + STAMP_END, options.request_size - STAMP_END))
        fail("wrong reply: the bytes differ");
    uint32_t *heard = &chat.heard[member * options.talkers + stamp.talker];
    if (stamp.wave != chat.wave || ++*heard != chat.wave) fail("wrong reply: a delivery was repeated");
}

static long check_deliveries(Conn *conn, size_t member) {
    size_t frame_size = options.request_size, kept = conn->received % frame_size;
    char *partial = chat.partial + member * frame_size;
    memcpy(input, partial, kept);
    size_t size = receive(conn, input + kept, sizeof input - kept), frames = (kept + size) / frame_size;
    conn->received += size;
    for (size_t i = 0; i < frames; i++) check_delivery(input + i * frame_size, member);
    memcpy(partial, input + frames * frame_size, conn->received % frame_size);
    if (frames && conn->received % (frame_size * options.talkers) == 0) record_latency(now() - conn->since);
    return frames;
}

// In each wave every talker speaks once, and every member (talkers too) must hear each exactly once.
long fanout_round(Conn *conns, double end) {
    size_t size = options.request_size;
    if (!chat.frame) {
        if (size < STAMP_END || options.talkers > options.connections) fail("impossible fan-out");
        chat.heard = calloc((size_t)options.connections * options.talkers, sizeof *chat.heard);
        chat.partial = malloc(options.connections * size);
        chat.frame = memcpy(malloc(size), options.request, size);
        chat.frame[1] = SAY;
    }
    long delivered = 0;
    do {
        double start = now();
        chat.wave++;
        EACH(conn, conns, options.connections) conn->since = start;
        EACH(conn, conns, options.talkers) {
            memcpy(chat.frame + TLV_HEADER, &(Stamp){conn - conns, chat.wave}, sizeof(Stamp));
            if (wire_send(conn, chat.frame, size) < size) fail("the server stopped reading");
        }
        for (long goal = delivered + (long)options.connections * options.talkers; delivered < goal;)
            for (int i = 0, count = wire_wait(ready, INFINITY); i < count; i++)
                delivered += check_deliveries(ready[i], ready[i] - conns);
    } while (now() < end);
    return delivered;
}
