"""Socket options, whose names differ between platforms."""

import math
import socket
import sys

KEEPALIVE_PROBES = 6
# Linux refuses more.
LONGEST_KEEPALIVE = 32_767

if sys.platform == "darwin":
    SO_NOSIGPIPE = 0x1022  # from sys/socket.h; the socket module lacks it
    KEEPALIVE_IDLE = socket.TCP_KEEPALIVE
else:
    KEEPALIVE_IDLE = socket.TCP_KEEPIDLE


def configure_tcp(sock: socket.socket, keepalive_seconds: float) -> None:
    """Set no-delay and keepalive on a connected socket, or on a listener for all that it accepts.

    A peer that has vanished is found out after about twice `keepalive_seconds`. A Unix socket has
    neither option, and may be passed all the same.
    """
    if sys.platform == "darwin":
        sock.setsockopt(socket.SOL_SOCKET, SO_NOSIGPIPE, 1)
    if sock.family not in (socket.AF_INET, socket.AF_INET6):
        return
    idle = min(math.ceil(keepalive_seconds), LONGEST_KEEPALIVE)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, KEEPALIVE_IDLE, idle)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, math.ceil(idle / KEEPALIVE_PROBES))
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, KEEPALIVE_PROBES)
