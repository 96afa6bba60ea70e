"""What `listen` asked for, and binding it."""

import errno
import os
import socket
import stat
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from fastreactor._core.reporting import describe
from fastreactor._dispatch.router import Router
from fastreactor._poll import configure_tcp
from fastreactor.framing import Duplex, Fixed, Framing, FramingError, Header, Lines
from fastreactor.limits import Limits, check_seconds

if TYPE_CHECKING:
    from ssl import SSLContext


class Heartbeat(NamedTuple):
    """Send `frame`, already encoded, to a peer that has been quiet for `interval` seconds."""

    interval: float
    frame: bytes


def check_heartbeat(heartbeat: Any, framing: Framing) -> Heartbeat | None:
    if heartbeat is None:
        return None
    match heartbeat:
        case (interval, bytes() | bytearray() | memoryview() as frame) if frame:
            check_seconds("the heartbeat's interval", interval)
            check_whole_frames(bytes(frame), framing.send if isinstance(framing, Duplex) else framing)
            return Heartbeat(interval, bytes(frame))
    raise TypeError(
        f'heartbeat must be (seconds, frame), such as (30, TLV.encode(b"", id=0)), not {heartbeat!r}'
    )


def check_whole_frames(heartbeat: bytes, framing: Framing) -> None:
    # Other framings may allow filler between frames, as STOMP and SIP do.
    if isinstance(framing, Header | Fixed | Lines):
        try:
            framing.decoder().feed(heartbeat).eof()
        except FramingError as error:
            raise FramingError(
                f"the heartbeat must be a whole frame of {framing!r}, made with its encode(), but {error}"
            ) from None


def check_type(name: str, value: object, wanted: type, example: str) -> None:
    if not isinstance(value, wanted):
        raise TypeError(f"{name} must be {example}, not {value!r}")


def check_port(port: object) -> None:
    if isinstance(port, bool) or not isinstance(port, int):
        raise TypeError(f"a port must be an integer, not {port!r}")
    if not 0 <= port <= 65535:
        raise ValueError(f"a port must be from 0 to 65535, not {port}")


def check_protocol(framing: object, router: object, ssl: object, *, server_side: bool) -> None:
    """What listeners and links have in common. None stands for the server's own, or for no TLS."""
    if framing is not None:
        check_type("framing", framing, Framing, "a Framing, such as fastreactor.TLV")
    if router is not None:
        check_type("router", router, Router, "a Router")
    if ssl is not None:
        import ssl as tls

        check_type("ssl", ssl, tls.SSLContext, "an ssl.SSLContext")
        wrong, purpose = (
            (tls.PROTOCOL_TLS_CLIENT, "CLIENT_AUTH") if server_side else (tls.PROTOCOL_TLS_SERVER, "")
        )
        if getattr(ssl, "protocol", None) == wrong:
            advice = f"ssl.create_default_context({purpose and 'ssl.Purpose.' + purpose})"
            raise ValueError(f"this ssl context is for the other end of a connection; start from {advice}")


@dataclass(frozen=True, kw_only=True, slots=True)
class Listener:
    """One call of `listen`. Exactly one of `port`, `path` and `sock` is set."""

    port: int | range | None = None
    host: str = "127.0.0.1"
    path: str | None = None
    sock: socket.socket | None = None
    framing: Framing | None = None
    router: Router | None = None
    ssl: "SSLContext | None" = None
    proxy_protocol: bool = False
    heartbeat: Heartbeat | None = None

    def __post_init__(self) -> None:
        if [self.port, self.path, self.sock].count(None) != 2:
            raise TypeError("listen() takes exactly one of port, path= and sock=")
        check_type("host", self.host, str, "a string")
        check_protocol(self.framing, self.router, self.ssl, server_side=True)
        if isinstance(self.port, range):
            if not self.port:
                raise ValueError(f"{self.port!r} holds no ports")
            check_port(self.port[0])
            check_port(self.port[-1])
        elif self.port is not None:
            check_port(self.port)
        elif self.sock is not None:
            check_type("sock", self.sock, socket.socket, "a socket")
            if self.sock.type != socket.SOCK_STREAM:
                raise ValueError(f"sock must be a stream socket, not {self.sock.type!r}")
        elif sys.platform == "win32":
            raise ValueError("path= needs Unix sockets, which Python lacks on Windows")


def bind(
    listener: Listener, limits: Limits, cleanup: ExitStack, *, reuse_port: bool = False
) -> list[socket.socket]:
    """Listening sockets, which `cleanup` will close. An error names the address."""
    if listener.sock is not None:
        sockets = [cleanup.enter_context(listener.sock.dup())]  # the caller's own stays the caller's
    elif listener.path is not None:
        sockets = [bind_path(listener.path, cleanup)]
    else:
        ports = listener.port if isinstance(listener.port, range) else [listener.port or 0]
        sockets = [sock for port in ports for sock in bind_port(listener.host, port, cleanup, reuse_port)]
    for sock in sockets:
        configure_tcp(sock, limits.keepalive)
        sock.setblocking(False)
        try:
            sock.listen(min(limits.backlog, 2**31 - 1))
        except OSError as error:
            raise cannot_listen(sock.getsockname(), error) from None
    return sockets


def cannot_listen(address: object, error: OSError) -> OSError:
    return type(error)(error.errno, f"cannot listen on {describe(address)}: {error.strerror or error}")


def bind_port(host: str, port: int, cleanup: ExitStack, reuse_port: bool) -> list[socket.socket]:
    """One socket for each of the host's addresses, all on one port."""
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    except OSError as error:
        raise cannot_listen((host, port), error) from None
    except UnicodeError:  # from the IDNA codec, as for "10.0..1"
        raise cannot_listen((host, port), OSError(errno.EINVAL, "not a valid host name")) from None
    sockets, absent = [], OSError()
    for family, address in sorted({(entry[0], entry[4]) for entry in found}):
        try:
            sock = cleanup.enter_context(socket.socket(family))
            set_binding_options(sock, reuse_port)
            sock.bind((address[0], port, *address[2:]))
        except OSError as error:
            absent = cannot_listen((address[0], port), error)
            # A name often includes an IPv6 address on a machine that has none.
            if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                raise absent from None
        else:
            sockets.append(sock)
            port = sock.getsockname()[1]
    if not sockets:
        raise absent
    return sockets


def set_binding_options(sock: socket.socket, reuse_port: bool) -> None:
    if sys.platform == "win32":
        # There, SO_REUSEADDR would let two programs take one port, and a restart does not need it.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
    else:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, reuse_port)
    if sock.family == socket.AF_INET6:
        sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)


def bind_path(path: str, cleanup: ExitStack) -> socket.socket:
    assert sys.platform != "win32"
    sock = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    is_file = not path.startswith("\0")
    try:
        if is_file and is_abandoned_socket(path):
            os.unlink(path)
        sock.bind(path)
    except OSError as error:
        raise cannot_listen(path, error) from None
    if is_file:
        cleanup.callback(remove_socket_file, os.path.abspath(path), os.stat(path).st_ino, os.getpid())
    return sock


def is_abandoned_socket(path: str) -> bool:
    assert sys.platform != "win32"
    if not os.path.exists(path) or not stat.S_ISSOCK(os.stat(path).st_mode):
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(path) == errno.ECONNREFUSED


def remove_socket_file(path: str, inode: int, creator: int) -> None:
    with suppress(FileNotFoundError):
        if os.getpid() == creator and os.stat(path).st_ino == inode:  # else it is a successor's
            os.unlink(path)


def raise_descriptor_limit() -> None:
    """Up to the hard limit: the usual soft one of 1,024 is there only for programs that use select()."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 1 << 20 if hard == resource.RLIM_INFINITY else hard
        while 0 <= soft < wanted:
            try:
                return resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            except (ValueError, OSError):  # macOS may refuse what its own hard limit allows
                wanted //= 2
