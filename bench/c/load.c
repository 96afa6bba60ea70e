// A load generator for servers on loopback. It checks every byte that comes back.
//
// usage: load -p PORT -c CONNECTIONS -f REQUEST_FILE [-r RATE | -t TALKERS | -n] [-s] [-z]
//   -r offer requests at a fixed rate   -t group fan-out   -n a new connection for each request
//   -s TLS                              -z sleep while waiting, to share a core with the server
//
// Prints "ready" once connected. Then each line of input is a round's length in seconds, and is
// answered by "COUNT SECONDS P50_US P99_US".
#define _GNU_SOURCE
#include "load.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

Options options;

static float *latencies;
static size_t latency_count, latency_room;

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

void record_latency(double seconds) {
    if (latency_count == latency_room) {
        latency_room = latency_room ? 2 * latency_room : 1 << 20;
        if (!(latencies = realloc(latencies, latency_room * sizeof *latencies))) fail("out of memory");
    }
    latencies[latency_count++] = seconds * 1e6;
}

static int ascending(const void *a, const void *b) {
    float left = *(const float *)a, right = *(const float *)b;
    return (left > right) - (left < right);
}

static void report(long count, double seconds) {
    if (!latency_count) fail("the round was too short for one request");
    qsort(latencies, latency_count, sizeof *latencies, ascending);
    printf("%ld %.6f %.1f %.1f\n", count, seconds, latencies[latency_count / 2],
           latencies[latency_count * 99 / 100]);
    latency_count = 0;
}

static void read_request(const char *path) {
    struct stat status;
    FILE *file = fopen(path, "rb");
    if (!file || stat(path, &status)) fail("cannot open the request file");
    options.request = malloc(status.st_size + 1);
    options.request_size = fread(options.request, 1, status.st_size, file);
    fclose(file);
}

int main(int argc, char **argv) {
    long (*run_round)(Conn *, double) = echo_round;
    for (int flag; (flag = getopt(argc, argv, "p:c:f:r:t:nsz")) != -1;) {
        switch (flag) {
        case 'p': options.port = atoi(optarg); break;
        case 'c': options.connections = atoi(optarg); break;
        case 'f': read_request(optarg); break;
        case 'r': options.rate = atof(optarg), run_round = paced_round; break;
        case 't': options.talkers = atoi(optarg), run_round = fanout_round; break;
        case 'n': run_round = churn_round; break;
        case 's': options.tls = true; break;
        case 'z': options.sleeps = true; break;
        default: return 2;
        }
    }
    if (!options.port || options.connections < 1 || !options.request) fail("-p, -c and -f are required");
    signal(SIGPIPE, SIG_IGN);
    setlinebuf(stdout);
    wire_start();

    Conn *conns = calloc(options.connections, sizeof *conns);
    if (run_round != churn_round) connect_all(conns);
    puts("ready");
    for (double seconds; scanf("%lf", &seconds) == 1;) {
        for (Conn *conn = conns; conn < conns + options.connections; conn++)
            conn->queued = conn->sent = conn->received = 0;
        wire_note_progress();
        double start = now();
        long count = run_round(conns, start + seconds);
        report(count, now() - start);
    }
}
