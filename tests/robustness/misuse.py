"""Calls every public member of an object, with good arguments and with each of them spoilt in turn.

Members are found by introspection. One that needs arguments must be given some in `Misuse.arguments`.
"""

import copy
import inspect
import math
import pickle
import socket
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from functools import partial

from support import frame

from fastreactor import TLV, Client, Message, Server

PROTOCOLS = (repr, str, hash, bool, len, dir, copy.copy, copy.deepcopy, pickle.dumps)
# Called last, so that the others meet a working object first.
ENDINGS = ("pause", "cancel", "write_eof", "close", "abort", "stop")
SETTINGS = {"framing": TLV, "idle_timeout": 60, "state": []}


class Awkward:
    def refuse(self, *_):
        raise ArithmeticError

    __bool__ = __buffer__ = __eq__ = __float__ = __hash__ = __index__ = __iter__ = __repr__ = refuse


class Finished(Coroutine):
    """A coroutine that does not warn if it is never awaited."""

    def send(self, *_):
        raise StopIteration

    throw = __await__ = send


def released_view():
    with memoryview(b"gone") as view:
        return view


# None of these is an address, a path or a descriptor. The string cannot even be encoded.
BAD = (
    *(None, -1, 2**70, math.nan, "\udc80", [], object(), Awkward()),
    *(memoryview(b"with gaps")[::2], released_view(), Message.__new__(Message)),
)


def nothing(*_):
    pass


def receive_an_echo(client, *args, **options):
    with suppress(OSError):
        client.send(b"something to receive", 1)
    return client.receive(*args, **options)


def members_of(cls):
    names = [name for name in dir(Server if issubclass(cls, Server) else cls) if not name.startswith("_")]
    return sorted(names, key=lambda name: ENDINGS.index(name) if name in ENDINGS else -1)


def spoilt(args):
    yield (*args, None, None, None)
    for at in range(len(args)):
        yield args[:at]
        for bad in BAD:
            yield (*args[:at], bad, *args[at + 1 :])


class Misuse(ExitStack):
    """`address` is that of an echo server, for links to reach. `conn` is any Connection."""

    def __init__(self, address, conn):
        super().__init__()
        self.address, self.conn = address, conn
        self.idle_socket, _ = map(self.enter_context, socket.socketpair())
        self.worked = set()
        """`(class, member)` for all that returned at least once."""
        self.internal_errors = []

    def arguments(self, name):
        if name.startswith("on_"):
            return (nothing,)
        return {
            **dict.fromkeys(["send", "broadcast", "encode", "request"], (b"body", 1)),
            **dict.fromkeys(["write", "feed"], (frame(1, b"raw"),)),
            **dict.fromkeys(["add", "discard"], (self.conn,)),
            **dict.fromkeys(["add_reader", "add_writer"], (self.idle_socket, nothing)),
            **dict.fromkeys(["remove_reader", "remove_writer"], (self.idle_socket,)),
            **dict.fromkeys(["call_later", "call_every"], (0.5, nothing)),
            **dict.fromkeys(["receive", "wait_writable", "write_eof"], (1,)),
            "call_soon": (nothing,),
            "connect": self.address,
            "group": ("room",),
            "listen": (0,),
            "on": (77,),
            "reply": (Message(b"", 1), b"body", 1),
            "send_many": ([b"one", b"two"], 1),
            "spawn": (Finished(),),
        }.get(name, ())

    def attempt(self, function, *args, **options):
        """Returns whether it worked. Any exception will do, but the one that means a fault in C."""
        try:
            outcome = function(*args, **options)
            if isinstance(outcome, Coroutine):
                with suppress(StopIteration):
                    outcome.send(None)
                outcome.close()
        except SystemError as error:
            self.internal_errors.append(error)
        except Exception:
            pass
        else:
            return True
        return False

    def calls(self, subject):
        """Yields `(name, call)`, and makes none of them."""
        for protocol in PROTOCOLS:
            yield None, partial(protocol, subject)
        if not isinstance(subject, Client):  # which would wait for messages
            yield None, partial(list, subject)
        for key in ("id", self.conn, *BAD):
            yield None, lambda key=key: subject[key]
            if hasattr(subject, "__contains__"):
                yield None, lambda key=key: key in subject
        for name in members_of(type(subject)):
            member = getattr(type(subject), name)
            if inspect.isdatadescriptor(member):
                yield from self.uses_of_property(subject, name)
            elif callable(member):
                yield from self.calls_of_method(subject, name)

    def uses_of_property(self, subject, name):
        yield name, partial(getattr, subject, name)
        for value in BAD:
            yield None, partial(setattr, subject, name, value)
        yield None, partial(delattr, subject, name)
        yield None, partial(getattr, subject, name)
        yield None, partial(setattr, subject, name, SETTINGS.get(name))

    def calls_of_method(self, subject, name):
        method = getattr(subject, name)
        if name == "receive" and isinstance(subject, Client):
            method = partial(receive_an_echo, subject)
        good = self.arguments(name)
        yield name, partial(method, *good)
        yield None, partial(method, *good, no_such_field=1)
        for args in spoilt(good):
            yield None, partial(method, *args)

    def steps(self, *subjects):
        """One call for each step. Everything is done twice, since the first round ends each subject."""
        for subject in subjects * 2:
            for name, call in self.calls(subject):
                if self.attempt(call) and name:
                    self.worked.add((type(subject), name))
                yield

    def everything(self, *subjects):
        for _ in self.steps(*subjects):
            pass

    def __exit__(self, *error):
        super().__exit__(*error)
        assert not self.internal_errors
