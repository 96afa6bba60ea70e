"""Random histories of a real server, compared at each step with a model that has no sockets or threads."""

import socket
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field

from effort import EFFORT
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support import KIB, ServerUnderTest, frame, wait_until

from fastreactor._poll import available_pollers

ECHO, SAY, JOIN, LEAVE, PAUSE, CLOSE, FAIL, UNKNOWN, NEWS = range(1, 10)
ENDINGS = {CLOSE: "local", FAIL: "handler_error", UNKNOWN: "unknown_id"}

# 5000 bytes is enough for the members of a group to share one copy.
bodies = st.builds(
    lambda start, size: (start * size)[:size],
    st.binary(min_size=2, max_size=2),
    st.sampled_from([0, 1, 7, 300, 5000]),
)
ids = st.sampled_from([ECHO, SAY, JOIN] * 12 + [LEAVE, PAUSE] * 2 + list(ENDINGS))
bursts = st.lists(st.tuples(ids, bodies), min_size=1, max_size=5)
picks = st.integers(0, 11)


def add_handlers(server, events):
    room = server.group("room")
    actions = {
        ECHO: lambda conn, body: conn.send(body, ECHO),
        SAY: lambda conn, body: room.send(body, SAY, exclude=conn),
        JOIN: lambda conn, body: room.add(conn),
        LEAVE: lambda conn, body: room.discard(conn),
        PAUSE: lambda conn, body: conn.pause(),
        CLOSE: lambda conn, body: conn.close(),
        FAIL: lambda conn, body: 1 / 0,
    }

    @server.on(*actions)
    def handle(conn, message):
        actions[message.id](conn, message.body)
        events[conn.id].append((message.id, message.body))

    server.on_connect(lambda conn: events[conn.id].append("connect"))
    server.on_close(lambda conn, reason: events[conn.id].append(reason))
    server.on_stopping(lambda: server.broadcast(b"goodbye", NEWS))


@dataclass(eq=False)
class Model:
    """One connection, as the promises describe it."""

    peer: object
    conn: object
    unwritten: bytes = b""
    messages: deque = field(default_factory=deque)  # not yet handled, whether written or not
    arrived: int = 0  # bytes of those that the server has
    output: bytes = b""  # that the peer has yet to read
    events: list = field(default_factory=lambda: ["connect"])
    is_member: bool = False
    is_paused: bool = False
    sent_eof: bool = False


def with_a_peer(**strategies):
    """A rule about one open connection. Some peer writes first, or few histories would have much traffic."""

    def decorate(step):
        def after_a_write(self, traffic, **arguments):
            self.write(*traffic)
            if self.open:
                step(self, **arguments)

        after_a_write.__name__ = step.__name__
        writes = st.tuples(picks, bursts, st.sampled_from([0, 0, 1, 3, 5, 4000]))
        return rule(traffic=writes, pick=picks, **strategies)(after_a_write)

    return decorate


class ServerAndModel(RuleBasedStateMachine):
    def __init__(self, mode):
        super().__init__()
        self.mode, self.server = mode, None
        self.open, self.closed, self.events = [], [], defaultdict(list)

    @initialize(poller=st.sampled_from(available_pollers()))
    def start(self, poller):
        self.server = ServerUnderTest(self.mode, poller=poller)
        self.room = self.server.group("room")
        add_handlers(self.server, self.events)
        for _ in range(3):
            self.connect(is_member=True)

    def teardown(self):
        if self.server is not None:
            self.server.finish()

    # The model

    def chosen(self, pick):
        return self.open[pick % len(self.open)]

    def advance(self, model):
        while model in self.open and not model.is_paused:
            if model.messages and model.arrived >= len(frame(*model.messages[0])):
                model.arrived -= len(frame(*model.messages[0]))
                self.handle(model, *model.messages.popleft())
            elif model.sent_eof:
                self.end(model, "bad_frame" if model.arrived else "peer")
            else:
                return

    def handle(self, model, id, body):
        if id not in (FAIL, UNKNOWN):
            model.events.append((id, body))
        if id == ECHO:
            model.output += frame(id, body)
        elif id == SAY:
            self.deliver([other for other in self.members() if other is not model], frame(id, body))
        elif id in (JOIN, LEAVE):
            model.is_member = id == JOIN
        elif id == PAUSE:
            model.is_paused = True
        else:
            self.end(model, ENDINGS[id])

    def members(self):
        return [model for model in self.open if model.is_member]

    def deliver(self, models, data):
        for model in models:
            model.output += data
        return len(models)

    def end(self, model, reason):
        model.events.append(reason)
        self.open.remove(model)
        self.closed.append(model)

    # What peers do

    @rule(is_member=st.booleans())
    def connect(self, is_member):
        self.open.append(model := Model(*self.server.pair(), is_member=is_member))
        if is_member:
            self.room.add(model.conn)

    def write(self, pick, burst, held_back):
        if not self.open:
            self.connect(is_member=True)
        if (model := self.chosen(pick)).sent_eof:
            return
        model.messages += burst
        model.unwritten += b"".join(frame(*message) for message in burst)
        self.write_from(model, max(1, len(model.unwritten) - held_back))
        self.compare()

    @with_a_peer(size=st.sampled_from([1, 2, 4, 100_000]))
    def write_a_piece(self, pick, size):
        if not (model := self.chosen(pick)).sent_eof:
            self.write_from(model, size)

    def write_from(self, model, size):
        piece, model.unwritten = model.unwritten[:size], model.unwritten[size:]
        model.peer.sendall(piece)
        model.arrived += len(piece)
        self.advance(model)

    @with_a_peer()
    def half_close(self, pick):
        if not (model := self.chosen(pick)).sent_eof:
            model.peer.shutdown(socket.SHUT_WR)
            model.sent_eof = True
            self.advance(model)

    @with_a_peer()
    def reset(self, pick):
        # How much input outlives a reset is the kernel's choice, so there must be none waiting.
        model = self.chosen(pick)
        if not (model.is_paused and (model.arrived or model.sent_eof)):
            model.peer.reset()
            self.end(model, "reset")

    # What another thread does

    @with_a_peer(body=bodies)
    def send(self, pick, body):
        model = self.chosen(pick)
        assert model.conn.send(body, NEWS)
        model.output += frame(NEWS, body)

    @rule(body=bodies)
    def send_to_the_group_and_to_all(self, body):
        assert self.room.send(body, SAY) == self.deliver(self.members(), frame(SAY, body))
        assert self.server.broadcast(body, NEWS) == self.deliver(self.open, frame(NEWS, body))

    @with_a_peer()
    def pause_or_resume(self, pick):
        model = self.chosen(pick)
        model.is_paused = not model.is_paused
        model.conn.pause() if model.is_paused else model.conn.resume()
        self.advance(model)

    @with_a_peer(body=bodies, abort=st.booleans())
    def kick(self, pick, body, abort):
        model = self.chosen(pick)
        assert model.conn.send(body, NEWS)
        model.output += frame(NEWS, body)
        model.conn.abort() if abort else model.conn.close()
        assert model.conn.closed
        assert model.conn not in self.room
        self.end(model, "local")
        if abort:
            with model.peer, suppress(ConnectionResetError):
                assert model.output.startswith(model.peer.read_to_eof())

    @precondition(lambda self: self.closed)
    @rule(pick=picks)
    def use_a_stale_connection(self, pick):
        conn = self.closed[pick % len(self.closed)].conn
        assert not conn.send(b"for nobody", NEWS)
        self.room.add(conn)
        conn.pause()
        conn.abort()

    @precondition(lambda self: self.closed)
    @rule(body=bodies)
    def stop_and_start_again(self, body):
        for model in self.open:
            if not (model.unwritten or model.sent_eof):
                model.messages += [(ECHO, body)] * 3
                model.unwritten = frame(ECHO, body) * 3
                self.write_from(model, len(model.unwritten))
        self.server.stop()
        self.deliver(self.open, frame(NEWS, b"goodbye"))
        while self.open:
            self.end(self.open[0], "shutdown")
        self.compare()
        self.server.join()
        self.connect(is_member=True)

    @invariant()
    def compare(self):
        for model in self.open + self.closed:
            events = self.events[model.conn.id]
            wait_until(lambda: len(events) >= len(model.events))  # noqa: B023
            assert events == model.events
            assert model.conn.closed == (model in self.closed)
        assert set(self.room) == {model.conn for model in self.members()}
        for model in self.open:
            if len(model.output) > 32 * KIB:  # or else back-pressure would hold its messages
                model.peer.expect(model.output)
                model.output = b""
        for model in self.closed:
            if model.peer.fileno() >= 0:
                with model.peer:
                    model.peer.expect(model.output)
                    assert model.peer.read_to_eof() == b""

    @with_a_peer()
    def read(self, pick):
        model = self.chosen(pick)
        model.peer.expect(model.output)
        model.output = b""


def test_server_behaves_like_the_model(mode):
    run_state_machine_as_test(
        lambda: ServerAndModel(mode), settings=settings(max_examples=10 * EFFORT, stateful_step_count=40)
    )
