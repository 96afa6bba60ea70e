"""The ways to be measured: serving traffic, holding idle connections, doing a job, being imported."""

import shutil
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from bench.formats import frames
from bench.lab import Command, Failure, Lab, Process, Unavailable, free_port
from bench.model import Measure, Sample

WORKERS_SETTLE = 1.0
"""Seconds for every worker to listen, and later to subscribe: neither can be seen from outside."""


@dataclass(frozen=True)
class Traffic:
    """By default a closed loop: each connection sends `depth` frames, and again once all are back."""

    connections: int
    depth: int = 1
    body: int = 64
    format: str = "tlv"
    tls: bool = False
    rate: int = 0
    """Offer this many requests a second, whether or not the server keeps up."""
    talkers: int = 0
    """This many connections speak at once, and all must hear them."""
    churn: bool = False
    """Close each connection after its request; with a `depth` of 0, at once."""
    per_kib: bool = False
    """Count KiB of bodies, not messages."""
    two_cores: bool = False
    """The server gets the load generator's core too, so that one sleeps instead of spinning."""

    @classmethod
    def of(cls, shape: str) -> "Traffic":
        connections, depth, body = map(int, shape.split("x"))
        return cls(connections, depth, body)

    @property
    def units_per_request(self) -> float:
        return self.depth * self.body / 1024 if self.per_kib else max(self.depth, 1)

    @contextmanager
    def connected(self, lab: Lab, port: int) -> Iterator[Process]:
        request = lab.folder / f"{self.format}-{self.depth}x{self.body}"
        if not request.exists():
            request.write_bytes(frames(self.format, self.depth, self.body))
        flags = {
            f"-r{self.rate}": self.rate,
            f"-t{self.talkers}": self.talkers,
            "-n": self.churn,
            "-s": self.tls,
            "-z": self.two_cores,
        }
        command: Command = [lab.load(self.tls), "-p", port, "-c", self.connections, "-f", request]
        with lab.start([*command, *filter(flags.get, flags)], lab.load_core) as load:
            load.read_line()
            yield load


def _sample(count: float, seconds: float, cpu_seconds: float, latencies: list[float]) -> Sample:
    sample: Sample = {"rate": count / seconds, "cpu": cpu_seconds * 1e6 / count}
    if latencies:
        sample["p50"], sample["p99"] = latencies
    return sample


@dataclass(frozen=True)
class Served:
    """A server under load. `name` is `floor`, or one that bench.servers describes."""

    name: str
    traffic: Traffic
    free_threaded: bool = False

    @property
    def words(self) -> list[str]:
        return self.name.split("+")

    def command(self, lab: Lab, port: int, redis_url: str | None) -> Command:
        family, *words = self.words
        if family == "floor":
            return [lab.floor(), port, *words]
        python = lab.free_threaded if self.free_threaded else sys.executable
        if python is None:
            raise Unavailable("needs --free-threaded")
        backplane = ["--backplane", redis_url] if redis_url else []
        if family == "fastreactor" and "workers" in words:
            app = ["run", "bench.servers.app:server", "--host", "127.0.0.1", "--workers", "2"]
            return [python, "-m", "fastreactor", *app, "--port", port, *backplane]
        module = {"fastreactor": "subject", "twisted": "on_twisted"}.get(family, "on_asyncio")
        tls: Command = ["--certificate", lab.certificate] if self.traffic.tls else []
        options = ["--format", self.traffic.format, *tls, *backplane]
        return [python, "-m", f"bench.servers.{module}", self.name, port, *options]

    @contextmanager
    def listening(self, lab: Lab) -> Iterator[tuple[int, list[Process]]]:
        """Yields the port, and every process whose work counts as the server's."""
        cores = [lab.server_core, lab.load_core] if self.traffic.two_cores else [lab.server_core]
        processes: list[Process] = []
        with ExitStack() as stack:

            def start(command: Command, port: int) -> None:
                processes.append(stack.enter_context(lab.start(command, *cores)))
                processes[-1].wait_for_port(port)

            redis_url = None
            if "redis" in self.words:
                if not shutil.which("redis-server"):
                    raise Unavailable("needs redis-server")
                port = free_port()
                start(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], port)
                redis_url = f"redis://127.0.0.1:{port}"
            port = free_port()
            start(self.command(lab, port, redis_url), port)
            yield port, processes

    def settle(self) -> None:
        if "workers" in self.words:
            time.sleep(WORKERS_SETTLE)

    @contextmanager
    def start(self, lab: Lab) -> Iterator[Measure]:
        with ExitStack() as stack:
            port, processes = stack.enter_context(self.listening(lab))
            self.settle()
            with _quoting(processes[-1]):
                load = stack.enter_context(self.traffic.connected(lab, port))
            self.settle()

            def switch(number: int) -> float:
                for process in processes:
                    process.signal(number)
                return sum(process.cpu_seconds() for process in processes)

            # Frozen between its rounds, a server that spins takes nothing from the others.
            frozen_at = switch(signal.SIGSTOP)

            def measure(seconds: float) -> Sample:
                nonlocal frozen_at
                switch(signal.SIGCONT)
                with _quoting(processes[-1]):
                    count, elapsed, *latencies = load.run_round(seconds)
                before, frozen_at = frozen_at, switch(signal.SIGSTOP)
                return _sample(count * self.traffic.units_per_request, elapsed, frozen_at - before, latencies)

            yield measure


@contextmanager
def _quoting(server: Process) -> Iterator[None]:
    """Adds the server's side of the story to the load generator's."""
    try:
        yield
    except Failure as failure:
        words = server.last_words()
        raise Failure(f"{failure} (the server logged: {words})" if words else str(failure)) from None


def _resident_at_rest(server: Process) -> int:
    time.sleep(1.5)  # Buffers kept for the last burst belong to no connection, and vary from run to run.
    return server.resident_bytes()


@dataclass(frozen=True)
class Idle:
    """Growth of a server's resident memory per connection that has had one message answered."""

    name: str
    traffic: Traffic

    @contextmanager
    def start(self, lab: Lab) -> Iterator[Measure]:
        first_few = replace(self.traffic, connections=64)  # these pay for what is allocated only once
        served = Served(self.name, self.traffic)
        with served.listening(lab):
            pass  # A server that had to compile its modules would have freed memory to fill.
        listening = served.listening(lab)
        with listening as (port, (server,)), _quoting(server), first_few.connected(lab, port) as load:
            load.run_round(0.1)
            before = _resident_at_rest(server)
            with self.traffic.connected(lab, port):
                growth = _resident_at_rest(server) - before
        yield lambda _seconds: {"memory": growth / self.traffic.connections}


@dataclass(frozen=True)
class Job:
    """A function of bench.jobs, given as MODULE.FUNCTION, that times `name` in a process of its own."""

    name: str
    function: str
    size: int
    needs_echo: bool = False
    """The job is a client, and is given the port of the C floor, which runs on the other core."""

    @contextmanager
    def start(self, lab: Lab) -> Iterator[Measure]:
        command: Command = [sys.executable, "-m", "bench.jobs", self.function, self.name, self.size]
        with ExitStack() as stack:
            if self.needs_echo:
                port = free_port()
                stack.enter_context(lab.start([lab.floor(), port], lab.load_core)).wait_for_port(port)
                command = [*command, port]
            job = stack.enter_context(lab.start(command, lab.server_core))
            job.read_line()

            def measure(seconds: float) -> Sample:
                count, elapsed, cpu_seconds = job.run_round(seconds)
                return _sample(count, elapsed, cpu_seconds, [])

            yield measure


@dataclass(frozen=True)
class Import:
    """Importing a module in a new interpreter. The warm-up has already written its bytecode."""

    name: str

    @contextmanager
    def start(self, lab: Lab) -> Iterator[Measure]:
        timed = f"from time import perf_counter as now; t = now(); import {self.name}; print(now() - t)"

        def measure(_seconds: float) -> Sample:
            with lab.start([sys.executable, "-c", timed], lab.server_core) as child:
                return {"p50": float(child.read_line()) * 1e6}

        yield measure
