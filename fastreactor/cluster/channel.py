"""The socket pair between the supervisor and one worker. Nothing else can connect to it."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import fields
from enum import IntEnum, auto

from fastreactor.framing import Header, Int, Length, Message
from fastreactor.stats import Stats

# `number` counts the messages in a batch, or matches an answer to its question.
NOTES = Header(Int("id", 1), Int("number", 8, default=0), Length(8), max_frame=1 << 60)
READ_SIZE = 256 << 10
WORKER_VARIABLE = "FASTREACTOR_WORKER"
# Tells a worker from a program that a worker starts: the worker takes it out of its environment.
SUPERVISED_VARIABLE = "_FASTREACTOR_SUPERVISED"


class Note(IntEnum):
    """A worker's life runs from the top down."""

    HELLO = auto()  # up: the app is imported; these are its listeners and limits
    SOCKET = auto()  # down: a listening socket that all workers share
    WELCOME = auto()  # down: where to listen
    READY = auto()  # up: on_start has run
    BATCH = auto()  # both ways: group messages
    ASK_STATS = auto()  # down, for the worker's own; up, for the total
    STATS = auto()  # the answer, and a worker's last words
    STOP = auto()  # down: stop gracefully; up: the app called stop()
    HURRY = auto()  # down: cut the stop short
    FINISHED = auto()  # up: on_stopping has run, and everything published until then has gone ahead
    PROGRESS = auto()  # down: the workers that have not finished are getting on
    RELEASE = auto()  # down: no more group messages need be waited for


def pack_stats(stats: Stats) -> bytes:
    return json.dumps({field.name: getattr(stats, field.name) for field in fields(stats)}).encode()


def unpack_stats(body: bytes) -> Stats:
    return Stats.total([json.loads(body)])


def interpreter_options() -> list[str]:
    """This interpreter's own, such as -O and -X, as multiprocessing passes them on."""
    options: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if getattr(sys.stdout, "write_through", False):
        options.append("-u")
    # `-m` would let a folder called fastreactor here shadow the package that this process is running.
    return options if os.getcwd() in sys.path else [*options, "-P"]


def launch(arguments: Sequence[str], number: int) -> tuple["subprocess.Popen[bytes]", socket.socket]:
    """Run `fastreactor ARGUMENTS`, which finds its end of the channel through standard input."""
    arguments = [*interpreter_options(), "-m", "fastreactor", *arguments]
    environment = {**os.environ, WORKER_VARIABLE: str(number), SUPERVISED_VARIABLE: "1"}
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            if sys.platform == "win32":
                # A virtual environment's python.exe is a launcher, and sockets are shared by process id.
                environment["__PYVENV_LAUNCHER__"] = sys.executable
                python = getattr(sys, "_base_executable", sys.executable)
                process = subprocess.Popen([python, *arguments], stdin=subprocess.PIPE, env=environment)
                assert process.stdin
                with process.stdin:
                    process.stdin.write(theirs.share(process.pid))
                for end in ours, theirs:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            else:
                # Only inheritable descriptors stay open, such as the listeners that systemd passes.
                command = [sys.executable, *arguments]
                process = subprocess.Popen(command, stdin=theirs.fileno(), env=environment, close_fds=False)
        except BaseException:
            ours.close()
            raise
    return process, ours


def inherit() -> socket.socket | None:
    """The worker's end, or None if this process is no worker."""
    if os.environ.pop(SUPERVISED_VARIABLE, None) is None:
        return None
    if sys.platform == "win32":
        return socket.fromshare(sys.stdin.buffer.read())
    channel = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.register_at_fork(after_in_child=channel.close)
    return channel


def send_socket(channel: socket.socket, sock: socket.socket, pid: int) -> None:
    if sys.platform == "win32":
        channel.sendall(NOTES.encode(sock.share(pid), Note.SOCKET))
    else:
        socket.send_fds(channel, [NOTES.encode(b"", Note.SOCKET)], [sock.fileno()])


def receive(channel: socket.socket, sockets: list[socket.socket]) -> Iterator[Message]:
    """Notes until the supervisor is gone. The sockets that it sends are added to `sockets`."""
    decoder = NOTES.decoder()
    while data := read(channel, sockets):
        for note in decoder.feed(data):
            if note.id != Note.SOCKET:
                yield note
            elif sys.platform == "win32":
                sockets.append(socket.fromshare(note.body))


def read(channel: socket.socket, sockets: list[socket.socket]) -> bytes:
    try:
        if sys.platform == "win32":
            return channel.recv(READ_SIZE)
        data, descriptors, *_ = socket.recv_fds(channel, READ_SIZE, 64)
    except OSError:
        return b""
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
        sockets.append(socket.socket(fileno=descriptor))
    return data
