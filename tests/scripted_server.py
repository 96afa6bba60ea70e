"""A server that follows a test's script on a plain socket, for what no good server would do."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

PATIENCE = 10


@contextmanager
def scripted_server(script, context=None, path=None):
    """Run `script(sock)` on the first connection. Gives the address and a future of the script's result."""

    def serve():
        sock = listener.accept()[0]
        sock.settimeout(PATIENCE)
        if context is not None:
            sock = context.wrap_socket(sock, server_side=True, suppress_ragged_eofs=False)
        with sock:
            return script(sock)

    family, address = (socket.AF_INET, ("127.0.0.1", 0)) if path is None else (socket.AF_UNIX, path)
    with socket.create_server(address, family=family) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(PATIENCE)
        yield listener.getsockname(), pool.submit(serve)


def read_exactly(sock, size):
    data = bytearray()
    while len(data) < size and (piece := sock.recv(min(size - len(data), 1 << 18))):
        data += piece
    return bytes(data)


def read_to_end(sock):
    return read_exactly(sock, 1 << 40)


def echo(sock):
    while data := sock.recv(1 << 16):
        sock.sendall(data)


def unused_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()
