"""Things that go on around a test: traffic, thread switches, finalizers and signals."""

import gc
import itertools
import signal
import socket
import sys
import sysconfig
import threading
import time
from contextlib import contextmanager, suppress

from support import frame

# A free-threaded build walks its whole heap in each collection, so there cannot be as many.
STEPS_AT_ONCE = 50 if sysconfig.get_config_var("Py_GIL_DISABLED") else 10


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
    """Calls `step` in every collection. Yields a way to provoke one, since an idle heap has none."""

    class Garbage:
        def __init__(self):
            self.itself = self

        def __del__(self):
            step()

    def litter(phase, info):
        if phase == "start":
            Garbage()

    thresholds = gc.get_threshold()
    gc.freeze()  # to keep collections short
    gc.callbacks.append(litter)
    gc.set_threshold(1)
    try:
        yield lambda: (time.sleep(0.0001), gc.collect(0))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(litter)
        gc.unfreeze()


@contextmanager
def signals(step):
    """Calls `step` in a signal handler, again and again. Yields a way to wait for the next few."""

    def send():
        while not over.wait(0.0001):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    over, sender = threading.Event(), threading.Thread(target=send)
    previous = signal.signal(signal.SIGUSR1, lambda *_: step())
    sender.start()
    try:
        yield lambda: time.sleep(0.001)
    finally:
        over.set()
        sender.join()
        signal.signal(signal.SIGUSR1, previous)


def stepper(steps):
    """A function that takes a few of those steps, and a list that is filled when there are no more."""
    busy, finished = threading.Lock(), []

    def step():
        if busy.acquire(blocking=False):
            if not list(itertools.islice(steps, STEPS_AT_ONCE)):
                finished.append(True)
            busy.release()

    return step, finished
