"""Running `fastreactor run` and redis-server, and talking to chosen workers."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from cluster_app import Ask
from support import PATIENCE, Peer, frame, wait_until

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="signals cannot be sent to one process")
START_SECONDS = 40  # an emulator takes seconds to start each interpreter


class Member(Peer):
    def ask(self, id, body=b""):
        self.sendall(frame(id, body))
        answer_id, answer = self.read_frame()
        assert answer_id == id
        return answer

    def say(self, group, text):
        self.sendall(frame(Ask.SAY, group + b" " + text))

    def hear(self, *texts):
        self.expect(b"".join(frame(Ask.SAY, text) for text in texts))

    def totals(self):
        return dict(
            zip(["connections", "opened", "lost"], map(int, self.ask(Ask.TOTALS).split()), strict=True)
        )


class Cluster(ExitStack):
    """A supervisor in a process group of its own. Keywords become the app's APP_ variables."""

    def __init__(self, *options, workers=2, app="cluster_app:server", **settings):
        super().__init__()
        self.workers = workers
        self.output = ""
        self.process = subprocess.Popen(
            [sys.executable, "-m", "fastreactor", "run", app, f"--workers={workers}", *map(str, options)],
            cwd=Path(__file__).parent,
            env=os.environ | {f"APP_{name.upper()}": str(value) for name, value in settings.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read)
        self._reader.start()
        self.callback(self._end)
        self.members = self.enter_context(ExitStack())

    def _read(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self.output += line

    def _end(self):
        if self._reader.is_alive() and sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.wait()
        print(self.output)

    def wait(self):
        """The exit status, once no worker is left either: each holds the output pipe open."""
        self._reader.join(START_SECONDS)
        assert not self._reader.is_alive(), self.output
        return self.process.wait()

    def printed(self, text):
        """The rest of the first line that holds `text`."""
        wait_until(lambda: text in self.output or not self._reader.is_alive(), START_SECONDS)
        assert text in self.output
        return self.output.partition(text)[2].partition("\n")[0]

    @property
    def address(self):
        return "127.0.0.1", int(self.printed("Listening on 127.0.0.1:"))

    def connect(self, address=None):
        member = self.members.enter_context(Member(address or self.address))
        member.worker, member.pid = map(int, member.ask(Ask.WHO).split())
        return member

    def one_on_each(self, group=None, address=None):
        """A connection to each worker, in their order."""
        found = {}

        def find():
            # Several at once, since of workers that share a socket the same one tends to wake first.
            for member in [
                self.members.enter_context(Member(address or self.address)) for _ in range(self.workers)
            ]:
                with suppress(ConnectionError):
                    member.worker, member.pid = map(int, member.ask(Ask.WHO).split())
                    found.setdefault(member.worker, member)
                if member not in found.values():
                    member.close()
            return len(found) == self.workers

        wait_until(find, START_SECONDS)
        for member in found.values() if group else ():
            member.ask(Ask.JOIN, group)
        return [found[number] for number in range(self.workers)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Redis(ExitStack):
    PASSWORD = "s3cret-word"

    def __init__(self, folder):
        super().__init__()
        if shutil.which("redis-server") is None:
            # Of the CI machines, only Linux ones can install it.
            is_required = os.environ.get("CI") == "true" and sys.platform == "linux"
            (pytest.fail if is_required else pytest.skip)("redis-server is not installed")
        import redis

        self._folder, self._port = folder, free_port()
        self.url = f"redis://:{self.PASSWORD}@127.0.0.1:{self._port}"
        self.client = self.enter_context(redis.Redis.from_url(self.url, socket_timeout=PATIENCE))
        self.start()
        self.callback(self.kill)

    def start(self):
        options = [
            "--bind",
            "127.0.0.1",
            "--port",
            str(self._port),
            "--requirepass",
            self.PASSWORD,
            "--save",
            "",
        ]
        self.process = subprocess.Popen(
            ["redis-server", *options], cwd=self._folder, stdout=subprocess.DEVNULL
        )
        wait_until(self._is_listening)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def subscribers(self, group):
        return self.client.pubsub_numsub(f'fastreactor:0:"{group}"')[0][1]
