"""A long mixed run on loopback: `python -m bench.soak [--minutes 20]`. Linux only.

One process holds a server in each dispatch mode, and this one plays their peers with asyncio. Every stream
is numbered, so a lost, doubled or reordered message fails the run. So does growth in memory, descriptors or
reference counts, which are sampled between rounds, when only the long-lived peers are connected.
"""

import argparse
import asyncio
import gc
import itertools
import logging
import multiprocessing
import os
import random
import socket
import ssl
import struct
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import trustme

import fastreactor

MODES = {
    "inline": {},
    "threads": {"threads": 2},
    "queue": {"dispatch": "queue", "poller": "poll"},
    "strand": {"dispatch": "strand", "pool_size": 3},
    "async": {},
    "async-threads": {"threads": 2},
}
ECHO, DELAYED, JOIN, KICK, FROM_TIMER, FROM_THREAD = range(1, 7)
HEADER = struct.Struct(">HH")
SIZES = (0, 10, 60, 60, 60, 500, 5000, 60_000)
MESSAGES_PER_LINK = 20
ROUNDS = 20
PATIENCE = 60
# How far a figure may rise between the second quarter of the run and the last.
ALLOWED_GROWTH = {"rss_kib": 4096, "descriptors": 2, "objects": 200, "blocks": 1000, "references": 20}


def numbered(number, size=0):
    return number.to_bytes(8) + bytes([number % 251]) * size


def number_of(body):
    number = int.from_bytes(body[:8])
    if body != numbered(number, len(body) - 8):
        raise ValueError(f"message {number} is damaged")
    return number


def check_next(expected, id, body):
    """`expected` counts each id's stream."""
    if (number := number_of(body)) != expected[id]:
        raise ValueError(f"stream {id} brought message {number} in place of {expected[id]}")
    expected[id] += 1


# The servers' process


def make_server(mode, tls):
    server = fastreactor.Server(idle_timeout=PATIENCE, **MODES[mode])
    server.listen(0)
    server.listen(0, ssl=tls)
    server.on_connect(start_counting)
    server.on(ECHO)(echo_after_a_pause if mode.startswith("async") else echo)
    server.on(DELAYED)(lambda conn, message: conn.call_later(0.005, echo, conn, message))
    server.on(JOIN)(lambda conn, message: server.group("everyone").add(conn))
    server.on(KICK)(lambda conn, message: conn.close())
    server.call_every(0.1, publisher(server, FROM_TIMER))
    return server


def start_counting(conn):
    conn.state = Counter()
    conn.call_later(3600, print)  # for the close to cancel


def echo(conn, message):
    check_next(conn.state, message.id, message.body)
    conn.reply(message, message.body)


async def echo_after_a_pause(conn, message):
    if conn.state[ECHO] % 8 == 0:
        await asyncio.sleep(0)
    echo(conn, message)


def publisher(server, id):
    numbers = itertools.count()
    return lambda: server.group("everyone").send(numbered(next(numbers), random.choice((10, 5000))), id)


def add_link(server, finished):
    """A link to the server itself, which has a short talk, is closed, and reconnects."""
    router = fastreactor.Router()

    @router.on_connect
    def talk(conn):
        start_counting(conn)
        for number in range(MESSAGES_PER_LINK):
            conn.send(numbered(number, random.choice(SIZES)), ECHO)
        conn.send(b"", KICK)

    @router.on_close
    def count(conn, reason):
        if reason == "peer" and conn.state[ECHO] == MESSAGES_PER_LINK:
            finished["link talks"] += 1
        elif reason != "shutdown":
            raise ValueError(f"a link closed as {reason} after {conn.state[ECHO]} messages")

    router.on(ECHO)(lambda conn, message: check_next(conn.state, ECHO, message.body))
    server.connect(*server.addresses[0], router=router, reconnect=True)


def sample(servers):
    gc.collect()
    shared = (echo, echo_after_a_pause, start_counting, print, fastreactor.TLV, *servers)
    return {
        "rss_kib": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 10,
        "descriptors": len(os.listdir("/proc/self/fd")),
        "objects": len(gc.get_objects()),
        "blocks": sys.getallocatedblocks(),
        "references": sum(map(sys.getrefcount, (*shared, *fastreactor.CloseReason))),
    }


class ErrorCounter(logging.StreamHandler):
    errors = 0

    def emit(self, record):
        self.errors += record.levelno >= logging.ERROR
        super().emit(record)


def serve(pipe, certificate):
    logging.getLogger("fastreactor").addHandler(log := ErrorCounter())
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    finished, done = Counter(), threading.Event()

    def publish(publishers):
        while not done.wait(0.1):
            for send in publishers:
                send()

    with ExitStack() as running:
        servers = [running.enter_context(make_server(mode, tls)) for mode in MODES]
        for server in servers:
            add_link(server, finished)
        threading.Thread(target=publish, args=([publisher(each, FROM_THREAD) for each in servers],)).start()
        running.callback(done.set)
        pipe.send([server.addresses for server in servers])
        while pipe.recv():
            pipe.send(sample(servers))
    pipe.send((sum((server.stats() for server in servers), fastreactor.Stats()), finished, log.errors))


# The peers' process


class Peer:
    def __init__(self, reader, writer, totals):
        self.reader, self.writer, self.totals = reader, writer, totals
        self.sent, self.expected = Counter(), Counter()

    def send(self, id, size=0):
        body = numbered(self.sent[id], size)
        self.sent[id] += 1
        self.writer.write(HEADER.pack(id, len(body)) + body)

    def send_burst(self, ids=(ECHO, ECHO, DELAYED)):
        for _ in range(random.randint(1, 20)):
            self.send(random.choice(ids), random.choice(SIZES))

    async def receive(self):
        async with asyncio.timeout(PATIENCE):
            id, size = HEADER.unpack(await self.reader.readexactly(HEADER.size))
            body = await self.reader.readexactly(size)
        if id in (FROM_TIMER, FROM_THREAD):
            self.expected.setdefault(id, number_of(body))  # a member joins these midway
        check_next(self.expected, id, body)
        self.totals["messages checked"] += 1

    async def catch_up(self, pause=0.0):
        while any(self.expected[id] < self.sent[id] for id in (ECHO, DELAYED)):
            await self.receive()
            await asyncio.sleep(pause)

    async def expect_eof(self):
        await self.catch_up()
        if extra := await asyncio.wait_for(self.reader.read(), PATIENCE):
            raise ValueError(f"{len(extra)} bytes came after the last reply")


async def kicked(peer):
    peer.send_burst([ECHO])
    peer.send(KICK)
    await peer.expect_eof()


async def half_closing(peer):
    peer.send_burst([ECHO])
    if peer.writer.can_write_eof():
        peer.writer.write_eof()
    else:
        peer.send(KICK)
    await peer.expect_eof()


async def member(peer):
    peer.send(JOIN)
    for _ in range(3):
        peer.send_burst()
        await peer.catch_up()
        await asyncio.sleep(0.1)


async def resetting(peer):
    peer.send(JOIN)
    peer.send_burst()
    await peer.receive()
    sock = peer.writer.get_extra_info("socket")
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.writer.transport.abort()


async def slow_reader(peer):
    for _ in range(100):
        peer.send(ECHO, max(SIZES))
    await asyncio.sleep(0.3)
    await peer.catch_up(pause=0.003)
    await kicked(peer)


VISITS = {kicked: 10, half_closing: 10, member: 5, resetting: 10, slow_reader: 0.3}


class Peers:
    def __init__(self, addresses, tls):
        self.doors = [door for plain, secure in addresses for door in ((plain, None), (secure, tls))]
        self.totals = Counter()
        self.is_over = False

    async def visit(self, door, behaviour):
        address, tls = door
        reader, writer = await asyncio.open_connection(*address, ssl=tls)
        try:
            await behaviour(Peer(reader, writer, self.totals))
        finally:
            writer.close()
            with suppress(OSError):
                await writer.wait_closed()
        self.totals[f"visits: {behaviour.__name__}"] += 1

    async def resident(self, peer):
        peer.send(JOIN)
        while not self.is_over:
            peer.send_burst()
            await peer.catch_up()
            await asyncio.sleep(0.2)

    async def churn(self, seconds):
        end = time.monotonic() + seconds
        async with asyncio.TaskGroup() as visits:
            while time.monotonic() < end:
                (behaviour,) = random.choices(list(VISITS), list(VISITS.values()))
                visits.create_task(self.visit(random.choice(self.doors), behaviour))
                await asyncio.sleep(0.03)

    async def run(self, pipe, seconds):
        samples = []
        async with asyncio.TaskGroup() as residents:
            for door in self.doors:
                residents.create_task(self.visit(door, self.resident))
            began = time.monotonic()
            for round in range(1, ROUNDS + 1):
                await self.churn(began + seconds * round / ROUNDS - time.monotonic())
                await asyncio.sleep(0.1)
                pipe.send(True)
                samples.append(await asyncio.to_thread(pipe.recv))
                print(f"{time.monotonic() - began:6.0f} s", samples[-1], flush=True)
            self.is_over = True
        return samples


def growth(samples):
    """The least of several samples, since any one of them may catch work under way."""
    quarter = len(samples) // 4
    early, late = samples[quarter : 2 * quarter], samples[-quarter:]
    return {name: min(s[name] for s in late) - min(s[name] for s in early) for name in ALLOWED_GROWTH}


def soak(seconds, folder):
    """Returns what went wrong, apart from bad messages, which raise."""
    authority, certificate = trustme.CA(), Path(folder, "server.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    authority.configure_trust(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    pipe, far_end = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(far_end, certificate))
    process.daemon = True
    process.start()
    far_end.close()
    peers = Peers(pipe.recv(), tls)
    grown = growth(asyncio.run(peers.run(pipe, seconds)))
    pipe.send(False)
    stats, finished, errors = pipe.recv()
    process.join()

    print(dict(peers.totals + finished), stats, f"growth: {grown}", sep="\n")
    problems = [f"{name} grew by {grown[name]}" for name in grown if grown[name] > ALLOWED_GROWTH[name]]
    leftovers = {
        "errors were logged": errors,
        "connections never closed": stats.connections,
        "bytes are still held": stats.queue_bytes + stats.partial_bytes + stats.output_bytes,
        "was the servers' exit status": process.exitcode,
    }
    return problems + [f"{count} {what}" for what, count in leftovers.items() if count]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    seconds = parser.parse_args().minutes * 60
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        problems = soak(seconds, folder)
    print("\n".join(problems) or "passed")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
