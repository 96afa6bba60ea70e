import socket
import sys

import pytest

from fastreactor._poll import configure_tcp


@pytest.mark.skipif(sys.platform == "win32", reason="SIO_KEEPALIVE_VALS cannot be read back")
@pytest.mark.parametrize(("seconds", "idle"), [(60, 60), (0.1, 1), (20 * 24 * 3600, 32_767)])
def test_any_keepalive_that_limits_allow_is_set(seconds, idle):
    option = socket.TCP_KEEPALIVE if sys.platform == "darwin" else socket.TCP_KEEPIDLE
    with socket.socket() as sock:
        configure_tcp(sock, seconds)
        assert sock.getsockopt(socket.IPPROTO_TCP, option) == idle


def test_accepted_socket_has_its_listeners_options():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        configure_tcp(listener, 42)
        with socket.create_connection(listener.getsockname()), listener.accept()[0] as accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
            assert accepted.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


@pytest.mark.skipif(not hasattr(socket, "AF_UNIX"), reason="no Unix sockets on this platform")
def test_unix_socket_is_left_without_keepalive():
    with socket.socket(socket.AF_UNIX) as sock:
        configure_tcp(sock, 60)
        assert not sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
