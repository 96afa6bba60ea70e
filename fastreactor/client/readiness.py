"""Waiting for one socket."""

import select
import socket
import sys
from collections.abc import Callable

if sys.platform == "win32":

    def waiter(sock: socket.socket, read: bool, write: bool) -> Callable[[float], object]:
        def wait(milliseconds: float) -> bool:
            return any(select.select([sock] * read, [sock] * write, [sock], milliseconds / 1000))

        return wait

else:

    def waiter(sock: socket.socket, read: bool, write: bool) -> Callable[[float], object]:
        """A function that waits up to so many milliseconds, and is true if the socket is then ready."""
        poll = select.poll()  # select() refuses descriptors above 1023.
        poll.register(sock, select.POLLIN * read | select.POLLOUT * write)
        return poll.poll
