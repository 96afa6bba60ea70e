"""Holds a million real TCP connections on loopback, checks every one, and reports against the targets."""

import argparse
import json
import math
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path

from bench.lab import Failure, Lab, Process, open_lab
from fastreactor.cli.options import count, seconds

MIB = 1 << 20
BASELINE = 10_000
SPARE_DESCRIPTORS = 100
# The kernel spreads connections by a hash, so workers are not filled to the brim.
FILL = 0.85
SETTLE_SECONDS = 1.0
BOTH_ENDS_BYTES = 9000
# The same allowance as the scaling suite's.
FLAT = 1.5
STEPS = ("connect", "echo", "broadcast", "stop")


@dataclass
class Run:
    connections: int
    workers: int
    clients: int
    right: dict[str, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    server_cpu: dict[str, float] = field(default_factory=dict)
    empty_bytes: int = 0
    full_bytes: int = 0
    machine_bytes: int = 0
    idle_share: float = 0.0
    complaints: str = ""

    @property
    def bytes_each(self) -> float:
        return (self.full_bytes - self.empty_bytes) / self.connections

    def microseconds_each(self, step: str) -> float:
        return self.server_cpu[step] / self.connections * 1e6


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def available_bytes() -> int:
    return int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024


def cpu_share(server: Process, seconds: float) -> float:
    time.sleep(SETTLE_SECONDS)
    before = server.cpu_seconds()
    time.sleep(seconds)
    return (server.cpu_seconds() - before) / seconds


def cpu_seconds(server: Process) -> float:
    """A process that has ended takes its clock with it, and is counted among the children instead."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return server.cpu_seconds() + ended.ru_utime + ended.ru_stime


@contextmanager
def timed(run: Run, step: str, server: Process) -> Iterator[None]:
    began, cpu = time.monotonic(), cpu_seconds(server)
    yield
    run.seconds[step] = time.monotonic() - began
    run.server_cpu[step] = cpu_seconds(server) - cpu
    say(f"  {step}: {run.right[step]:,} in {run.seconds[step]:.1f} s")


def in_turns(clients: list[Process], step: str, deadline: float) -> int:
    """As many at a time as there are cores: more would only push each other out of the caches."""
    right, at_once = 0, len(os.sched_getaffinity(0))
    for client in clients[:at_once]:
        client.write_line(step)
    for number, client in enumerate(clients):
        right += collect([client], deadline)
        for following in clients[number + at_once :][:1]:
            following.write_line(step)
        if number % 10 == 9:
            say(f"    {right:,}")
    return right


def collect(clients: list[Process], deadline: float) -> int:
    return sum(int(client.read_line(max(0, deadline - time.monotonic()))) for client in clients)


def measure(lab: Lab, run: Run, idle_seconds: float, deadline: float) -> Run:
    say(f"{run.connections:,} connections; workers: {run.workers}; client processes: {run.clients}")
    cores, available, began = sorted(os.sched_getaffinity(0)), available_bytes(), time.monotonic()
    with ExitStack() as cleanup:
        options = ["--port", 0, *(["--workers", run.workers] if run.workers > 1 else [])]
        command = [sys.executable, "-m", "fastreactor", "run", "bench.million_app:server", *options]
        server = cleanup.enter_context(lab.start(command, *cores))
        port = server.read_line().rpartition(":")[2].strip()
        run.seconds["start"] = time.monotonic() - began
        run.empty_bytes = server.resident_bytes()
        edges = [run.connections * number // run.clients for number in range(run.clients + 1)]
        program = [sys.executable, "-m", "bench.million_client", port]
        clients = [
            cleanup.enter_context(lab.start([*program, first, end - first], *cores))
            for first, end in pairwise(edges)
        ]
        for process in server, *clients:  # after a failure, they then release their sockets side by side
            cleanup.callback(process.signal, signal.SIGKILL)
        for step in "connect", "echo":
            with timed(run, step, server):
                run.right[step] = in_turns(clients, step, deadline)
        run.idle_share = cpu_share(server, idle_seconds)
        run.full_bytes, run.machine_bytes = server.resident_bytes(), available - available_bytes()
        with timed(run, "broadcast", server):
            for client in reversed(clients):
                client.write_line("shout" if client is clients[0] else "hear")
            run.right["broadcast"] = collect(clients, deadline)
        if logged := server.last_words():
            say(f"  the server logged: {logged}")
        with timed(run, "stop", server):
            for client in clients:
                client.write_line("leave")
            status = server.stop(max(0, deadline - time.monotonic()))
            run.right["stop"] = collect(clients, deadline)
        run.complaints = server.last_words().removeprefix(logged) or (
            f"exit status {status}" if status else ""
        )
    return run


def plan(connections: int, workers: int | None) -> Run:
    room = resource.getrlimit(resource.RLIMIT_NOFILE)[1] - SPARE_DESCRIPTORS
    fewest = 1 if connections <= room else math.ceil(connections / (room * FILL))
    return Run(connections, max(fewest, workers or 1), max(math.ceil(connections / min(room, 20_000)), 1))


def judge(run: Run, small: Run, single: Run) -> Iterator[tuple[str, str, str, bool]]:
    """Each target's name, figure and bound, and whether it is met."""
    yield "memory per connection", f"{run.bytes_each:.0f} bytes", "320 bytes", run.bytes_each <= 320
    yield "idle CPU, with idle_timeout", f"{run.idle_share:.2%} of a core", "5%", run.idle_share < 0.05
    for step, bound in ("broadcast", 30), ("stop", 60):
        yield f"{step} time", f"{run.seconds[step]:.1f} s", f"{bound} s", run.seconds[step] <= bound
    figure = (
        f"{single.bytes_each:.0f} bytes in one process at {single.connections:,}; {run.bytes_each:.0f} here"
    )
    yield "flat memory per connection", figure, f"{FLAT}x", run.bytes_each <= single.bytes_each * FLAT
    # Switching between processes costs CPU too, so the judged comparison changes only the connections.
    for step in STEPS[:3]:
        alone, few, many = (each.microseconds_each(step) for each in (single, small, run))
        figure = f"{few:.1f} µs at {small.connections:,} ({alone:.1f} in one process); {many:.1f} here"
        yield f"flat CPU per connection: {step}", figure, f"{FLAT}x", many <= few * FLAT


def report(run: Run, small: Run, single: Run) -> bool:
    """Prints the result. Returns whether every target is met."""
    processes = f"{run.workers} worker processes and a supervisor" if run.workers > 1 else "one process"
    print(f"{run.connections:,} connections, held by {processes}, from {run.clients} client processes.\n")
    rows = [
        (f"{step}: checked and right", f"{run.right[step]:,}", "all", run.right[step] == run.connections)
        for step in STEPS
    ]
    rows.append(("stop is graceful", run.complaints or "exit 0, nothing logged", "yes", not run.complaints))
    rows += judge(run, small, single)
    print("| Target | Measured | Bound | |\n|---|---|---|---|")
    for name, figure, bound, is_met in rows:
        print(f"| {name} | {figure} | {bound} | {'met' if is_met else 'MISSED'} |")
    print("\nSeconds to " + ", ".join(f"{step} {taken:.1f}" for step, taken in run.seconds.items()) + ".")
    print(
        f"The stop took {run.microseconds_each('stop'):.1f} µs of CPU per connection, its goodbye included."
    )
    print(
        f"The server's resident memory is {run.full_bytes / MIB:,.0f} MiB in all, and was "
        f"{run.empty_bytes / MIB:,.0f} MiB with no connections (shared pages count in each process). "
        f"The machine's available memory fell by {run.machine_bytes / MIB:,.0f} MiB, "
        "for the server, the clients and the kernel's sockets at both ends.",
        flush=True,
    )
    return all(is_met for *_, is_met in rows)


def is_faultless(run: Run) -> bool:
    return not run.complaints and all(right == run.connections for right in run.right.values())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.million", description=__doc__)
    add = parser.add_argument
    add("--connections", type=count, default=1_000_000, metavar="N", help="default: %(default)s")
    add(
        "--workers",
        type=count,
        metavar="N",
        help="at least this many (default: as few as fit)",
    )
    add("--idle", type=seconds, default=10, metavar="SECONDS", help="time to watch it idle (default: 10)")
    add("--time-limit", type=seconds, default=600, metavar="SECONDS", help="give up after (default: 600)")
    add(
        "--no-accept-close",
        action="store_true",
        help="skip the race with uvloop (the bench extra)",
    )
    add("--output", type=Path, default=Path("build/bench"), metavar="DIR", help="default: %(default)s")
    add("--check", action="store_true", help="exit with status 1 for a missed target, not only for a fault")
    args = parser.parse_args()
    if sys.platform != "linux":
        parser.error("this needs Linux, for epoll and the whole of 127.0.0.0/8")
    if (needed := args.connections * BOTH_ENDS_BYTES) > available_bytes():
        parser.error(f"this needs about {needed // MIB:,} MiB of free memory; try fewer --connections")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    deadline = time.monotonic() + args.time_limit
    with open_lab() as lab:
        # A first process compiles the bytecode, and the garbage from that would count as idle size.
        measure(lab, plan(1, 2), 0.01, deadline)
        run, few = plan(args.connections, args.workers), min(BASELINE, args.connections)
        single = measure(lab, plan(few, 1), 0.01, deadline)
        small = measure(lab, plan(few, run.workers), 0.01, deadline) if run.workers > 1 else single
        measure(lab, run, args.idle, deadline)
    runs = single, small, run
    args.output.mkdir(parents=True, exist_ok=True)
    (args.output / "million.json").write_text(json.dumps(list(map(asdict, runs)), indent=1))
    all_met = report(run, small, single)
    if not args.no_accept_close:
        print(flush=True)
        race = [sys.executable, "-m", "bench", "accept-close", "--check", "--output", str(args.output)]
        all_met &= subprocess.run(race, check=False).returncode == 0
    return int(not (all(map(is_faultless, runs)) and (all_met or not args.check)))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"Failed: {failure}")
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
