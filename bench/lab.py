"""The machine as the benchmarks use it: two cores, a scratch folder and child processes."""

import ctypes
import os
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

HERE = Path(__file__).resolve().parent
PATIENCE = 120
"""Seconds that a child gets to start, or to overrun its round."""

Command = Sequence[str | int | float | Path]


class Failure(Exception):
    """A contender did not start, crashed or gave a wrong answer."""


class Unavailable(Exception):
    """A row needs something that this run was not given."""


class Process:
    """A pinned child, with whatever it starts in turn. It is killed when its `with` block ends."""

    def __init__(self, command: Command, cores: Sequence[int], folder: Path) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        pinned = ["setpriv", "--pdeathsig", "KILL", "taskset", "-c", ",".join(map(str, cores))]
        # Installed peers come with bytecode, so a checkout must not be compiled anew on every import.
        bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
        self._child = subprocess.Popen(
            [*pinned, *map(str, command)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=folder,
            env=os.environ | bytecode,
            bufsize=0,
            process_group=0,
        )

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        with self._child, self._log:
            self.signal(signal.SIGKILL)

    def family(self) -> list[int]:
        pids = [self._child.pid] if self._child.poll() is None else []
        for pid in pids:
            with suppress(FileNotFoundError, ProcessLookupError):
                for children in Path(f"/proc/{pid}/task").glob("*/children"):
                    pids.extend(map(int, children.read_text().split()))
        return pids

    def signal(self, number: int) -> None:
        for pid in self.family():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def cpu_seconds(self) -> float:
        """User and system time. The CPU clock counts nanoseconds, where /proc counts ticks."""
        total, clock = 0.0, ctypes.c_int()
        for pid in self.family():
            if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0:
                total += time.clock_gettime(clock.value)
        return total

    def resident_bytes(self) -> int:
        """From smaps_rollup, which is exact, where statm lags by up to a few hundred KiB."""
        rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in self.family())
        return sum(int(rollup.split("Rss:")[1].split()[0]) * 1024 for rollup in rollups)

    def last_words(self) -> str:
        self._log.seek(0)
        return self._log.read().strip().rpartition("\n")[2][:300]

    def read_line(self, timeout: float = PATIENCE) -> str:
        assert self._child.stdout
        if not select.select([self._child.stdout], [], [], timeout)[0]:
            raise Failure(f"no answer within {timeout:.0f} s")
        if line := self._child.stdout.readline():
            return line.decode()
        status = self._child.wait()
        raise Failure(self.last_words() or f"exit status {status}")

    def write_line(self, line: object) -> None:
        assert self._child.stdin
        with suppress(BrokenPipeError):  # read_line says why
            self._child.stdin.write(f"{line}\n".encode())

    def stop(self, timeout: float) -> int:
        """Send SIGTERM, and return the exit status."""
        self._child.terminate()
        try:
            return self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise Failure(f"did not stop within {timeout:.0f} s") from None

    def run_round(self, seconds: float) -> list[float]:
        self.write_line(seconds)
        return [float(word) for word in self.read_line(seconds + PATIENCE).split()]

    def wait_for_port(self, port: int) -> None:
        deadline = time.monotonic() + PATIENCE
        while self._child.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            time.sleep(0.005)
        raise Failure(f"did not start: {self.last_words()}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Lab:
    def __init__(self, folder: Path, free_threaded: str | None = None) -> None:
        self.folder = folder
        self.free_threaded = free_threaded
        cores = sorted(os.sched_getaffinity(0))
        self.server_core, self.load_core = cores[0], cores[-1]
        # Children import from this folder, where a checkout that was never built cannot shadow an install.
        (folder / "bench").symlink_to(HERE)
        if any((source := HERE.parent / "fastreactor").glob("*/*.so")):
            (folder / "fastreactor").symlink_to(source)

    def start(self, command: Command, *cores: int) -> Process:
        return Process(command, cores, self.folder)

    def floor(self) -> Path:
        return self._compiled("floor", ["floor.c"])

    def load(self, tls: bool) -> Path:
        sources = ["load.c", "patterns.c", "wire.c"]
        if tls:
            return self._compiled("load-tls", sources, "-DWITH_TLS", "-lssl", "-lcrypto")
        return self._compiled("load", sources)

    def _compiled(self, name: str, sources: list[str], *flags: str) -> Path:
        program = self.folder / name
        if not program.exists():
            command = ["cc", "-O2", "-o", str(program), *sources, "-lm", *flags]
            subprocess.run(command, cwd=HERE / "c", check=True)
        return program

    @cached_property
    def certificate(self) -> Path:
        import trustme

        path = self.folder / "server.pem"
        trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
        return path


@contextmanager
def open_lab(free_threaded: str | None = None) -> Iterator[Lab]:
    with tempfile.TemporaryDirectory(prefix="fastreactor-bench-") as folder:
        yield Lab(Path(folder), free_threaded)
