"""Load a server of yours with requests, and report its rate and latency."""

import argparse
import json
import sys
from collections import Counter, deque
from contextlib import suppress
from threading import Event
from time import perf_counter, perf_counter_ns, process_time
from typing import Any

from fastreactor import CloseReason, Connection, Message, Server
from fastreactor.cli import options
from fastreactor.cli.latency import Histogram, duration_text
from fastreactor.cli.options import CommandError, UsageError
from fastreactor.client import Client, ConnectionClosed, connect
from fastreactor.framing import RAW, Duplex, Fixed, Framing

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}
SATURATED = 0.9  # of one core
QUIET_SECONDS = 0.25  # longer than a delayed acknowledgement can hold up the end of a reply


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_client_options(parser)
    add = parser.add_argument
    add("-c", "--connections", type=options.count, default=50, metavar="N", help="default: 50")
    add(
        "-p",
        "--pipeline",
        type=options.count,
        default=1,
        metavar="N",
        help="requests in flight on each (default: 1)",
    )
    add("-d", "--duration", type=options.seconds, default=5.0, metavar="SECONDS", help="default: 5")
    body = parser.add_mutually_exclusive_group()
    body.add_argument(
        "-s", "--size", type=int, default=64, metavar="BYTES", help="of each body (default: 64)"
    )
    body.add_argument("--body", help="send this rather than filler")
    add("--expect", type=options.integer, metavar="ID", help="the id of a reply (default: the request's)")
    add("--json", action="store_true", help="print the result as JSON")


def main(args: argparse.Namespace) -> None:
    framing, tls = options.chosen_framing(args), options.chosen_tls(args)
    header = options.chosen_header(args, framing)
    if args.size < 0:
        raise UsageError(f"--size cannot be {args.size}")
    body = b"x" * args.size if args.body is None else options.body_bytes(args.body, args)
    frame = options.encode(framing, body, header)

    # One request first, so that a wrong address or id gives one clear error and no load.
    with connect(*args.address, framing=framing, ssl=tls, timeout=args.timeout) as client:
        try:
            reply = client.request(body, expect=args.expect, **header)
            if (framing.receive if isinstance(framing, Duplex) else framing) is RAW:
                framing = Fixed(len(reply.body) + count_until_quiet(client, args.timeout))
        except (ConnectionClosed, TimeoutError) as error:
            client.abort()
            raise CommandError(f"{error}; check --id, --expect and --framing") from None

    load = Load(framing, frame, reply.id, args)
    for _ in range(args.connections):
        load.server.connect(*args.address, ssl=tls)
    load.run()
    if load.latencies.count:
        result = load.result()
        print(json.dumps(result) if args.json else summary(result))
    if problem := load.problem():
        raise CommandError(problem)


def count_until_quiet(client: Client, timeout: float) -> int:
    """The rest of an unframed reply. Reads split and join those, so only their size tells them apart."""
    size, deadline = 0, perf_counter() + timeout
    with suppress(TimeoutError):
        while perf_counter() < deadline:
            size += len(client.receive(QUIET_SECONDS).body)
        raise CommandError(f"the reply had not ended after {timeout:g} s; check --framing")
    return size


class Load:
    """Keeps a fixed number of requests in flight on each connection, whose state is their send times."""

    def __init__(
        self, framing: Framing, frame: bytes, reply_id: int | None, args: argparse.Namespace
    ) -> None:
        self.args = args
        self.frame = frame
        self.reply_id = reply_id
        self.latencies = Histogram()
        self.connections: list[Connection] = []
        self.lost: Counter[str] = Counter()
        self.sending = self.stopping = False
        self.finished = Event()
        self.started = self.last_reply = self.reported = 0
        self.cpu_seconds = 0.0
        self.server = server = Server(framing)
        server.on_start(self.on_start)
        server.on_connect(self.on_connect)
        server.on_message(self.on_message)
        server.on_close(self.on_close)
        server.on_stopping(self.on_stopping)
        server.on_stop(self.finished.set)

    def run(self) -> None:
        # Not server.run(): on Ctrl-C, that would stop with replies still in flight.
        with self.server:
            try:
                while not self.finished.wait(0.1):  # Windows cannot interrupt an endless wait.
                    pass
            except KeyboardInterrupt:
                self.server.call_soon(self.wind_down)
                self.finished.wait()

    def on_start(self) -> None:
        self.connect_deadline = self.server.call_later(self.args.timeout, self.server.stop)

    def on_connect(self, conn: Connection) -> None:
        conn.state = deque()
        self.connections.append(conn)
        self.connect_deadline.cancel()
        if len(self.connections) < self.args.connections:
            self.on_start()
        else:
            self.begin()

    def begin(self) -> None:
        self.sending = True
        self.started, self.cpu_seconds = perf_counter_ns(), -process_time()
        for conn in self.connections:
            conn.state.extend([perf_counter_ns()] * self.args.pipeline)
            conn.write(self.frame * self.args.pipeline)
        self.server.call_later(self.args.duration, self.wind_down)
        self.server.call_every(1, self.show_progress)

    def on_message(self, conn: Connection, message: Message) -> None:
        sent = conn.state
        if sent and message.id == self.reply_id:
            self.last_reply = now = perf_counter_ns()
            self.latencies.add(now - sent.popleft())
            if self.sending:
                sent.append(now)
                conn.write(self.frame)

    def on_close(self, conn: Connection, reason: CloseReason) -> None:
        if not self.stopping:
            self.lost[reason] += 1
            if self.lost.total() == self.args.connections:
                self.server.stop()

    def wind_down(self) -> None:
        """Wait for the replies in flight: leaving them out would hide the slowest."""
        self.sending = False
        self.server.call_every(0.01, self.stop_if_answered, perf_counter())

    def stop_if_answered(self, since: float) -> None:
        waiting = any(conn.state and not conn.closed for conn in self.connections)
        if not waiting or perf_counter() - max(since, self.last_reply / 1e9) > self.args.timeout:
            self.server.stop()

    def on_stopping(self) -> None:
        self.sending, self.stopping = False, True
        self.cpu_seconds += process_time()
        for conn in self.connections:
            if conn.state:
                conn.abort()

    def show_progress(self) -> None:
        if self.sending:
            elapsed, total = (perf_counter_ns() - self.started) / 1e9, self.latencies.count
            print(
                f"{elapsed:4.0f} of {self.args.duration:g} s {total - self.reported:12,} replies/s",
                file=sys.stderr,
            )
            self.reported = total

    def unanswered(self) -> int:
        return sum(len(conn.state) for conn in self.connections)

    def result(self) -> dict[str, Any]:
        seconds = (self.last_reply - self.started) / 1e9
        return {
            "connections": self.args.connections,
            "pipeline": self.args.pipeline,
            "frame_bytes": len(self.frame),
            "seconds": seconds,
            "replies": self.latencies.count,
            "replies_per_second": self.latencies.count / seconds,
            "latency_ns": {name: self.latencies.percentile(percent) for name, percent in PERCENTILES.items()},
            "unanswered": self.unanswered(),
            "connections_lost": dict(self.lost),
            "load_tool_cpu": self.cpu_seconds / seconds,
        }

    def problem(self) -> str | None:
        wanted = self.args.connections
        if self.lost:
            reasons = ", ".join(f"{reason}: {number}" for reason, number in self.lost.most_common())
            return f"{self.lost.total()} of {wanted} connections were lost ({reasons})"
        if not self.started:
            return f"only {len(self.connections)} of {wanted} connections opened"
        if self.unanswered():
            return f"{self.unanswered():,} requests had no reply within {self.args.timeout:g} s"
        return None


def summary(result: dict[str, Any]) -> str:
    latencies = "  ".join(f"{name} {duration_text(value)}" for name, value in result["latency_ns"].items())
    lines = [
        "Load     {connections} connections, {pipeline} in flight on each, {frame_bytes}-byte frames",
        "Rate     {replies_per_second:,.0f} replies/s ({replies:,} in {seconds:.2f} s)",
        f"Latency  {latencies}",
    ]
    if result["load_tool_cpu"] > SATURATED:
        lines.append("This tool used a whole core, so the server may be faster: run several copies at once.")
    return "\n".join(lines).format(**result)
