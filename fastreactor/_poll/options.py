"""Socket options, which differ between platforms."""

import math
import os
import socket
import sys

# Windows always sends this many.
KEEPALIVE_PROBES = 10
# In seconds. Linux refuses more.
LONGEST_KEEPALIVE = 32_767
# From macOS's sys/socket.h. The socket module lacks it.
SO_NOSIGPIPE = 0x1022


def configure_tcp(sock: socket.socket, keepalive_seconds: float) -> None:
    """Set no-delay and keepalive on a connected socket, or on a listener for all that it accepts.

    A peer that has vanished is found out after about twice `keepalive_seconds`. A Unix socket has
    neither option, and may be passed all the same.
    """
    if sys.platform == "darwin":
        sock.setsockopt(socket.SOL_SOCKET, SO_NOSIGPIPE, 1)
    if sock.family not in (socket.AF_INET, socket.AF_INET6):
        return
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    idle = min(math.ceil(keepalive_seconds), LONGEST_KEEPALIVE)
    interval = math.ceil(idle / KEEPALIVE_PROBES)
    if sys.platform == "win32":
        # asyncio lends out its sockets without `ioctl`.
        with sock.dup() as twin:
            twin.ioctl(socket.SIO_KEEPALIVE_VALS, (True, idle * 1000, interval * 1000))
    else:
        if sys.platform == "darwin":
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPALIVE, idle)
        else:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, idle)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, KEEPALIVE_PROBES)


def socket_error(code: int) -> OSError:
    """The exception for a code from `connect_ex`, SO_ERROR or the native layer."""
    if sys.platform == "win32":
        import ctypes

        return ctypes.WinError(code)  # the C library has no text for Winsock's codes
    return OSError(code, os.strerror(code))
