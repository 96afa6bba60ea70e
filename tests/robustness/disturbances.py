"""Things that go on around a test: traffic, thread switches, finalizers and signals."""

import gc
import itertools
import signal
import socket
import sys
import threading
from contextlib import contextmanager, suppress

from support import frame


@contextmanager
def traffic(peer):
    def talk():
        with suppress(OSError):
            while not over.is_set():
                peer.sendall(frame(1, b"busy") * 20)
                peer.recv(1 << 20)

    over, talker = threading.Event(), threading.Thread(target=talk)
    talker.start()
    try:
        yield
    finally:
        over.set()
        with suppress(OSError):
            peer.shutdown(socket.SHUT_RDWR)
        talker.join()


@contextmanager
def eager_thread_switching():
    previous = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(previous)


@contextmanager
def finalizers(step):
    class Garbage:
        def __init__(self):
            self.itself = self

        def __del__(self):
            step()

    def litter(phase, info):
        if phase == "start":
            Garbage()

    thresholds = gc.get_threshold()
    gc.freeze()  # or else a free-threaded build would search the whole heap each time
    gc.callbacks.append(litter)
    gc.set_threshold(1)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(litter)
        gc.unfreeze()


@contextmanager
def signals(step):
    def send():
        while not over.wait(0.0001):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    over, sender = threading.Event(), threading.Thread(target=send)
    previous = signal.signal(signal.SIGUSR1, lambda *_: step())
    sender.start()
    try:
        yield
    finally:
        over.set()
        sender.join()
        signal.signal(signal.SIGUSR1, previous)


def stepper(steps):
    """A function that takes a few of those steps, and a list that is filled when there are no more."""
    busy, finished = threading.Lock(), []

    def step():
        if busy.acquire(blocking=False):
            if not list(itertools.islice(steps, 10)):
                finished.append(True)
            busy.release()

    return step, finished
