"""Checks that an installed fastreactor is complete, holds no build leftovers, and serves a message."""

import socket
import sys
from importlib.metadata import files
from pathlib import Path

import fastreactor

assert Path(fastreactor.__file__).is_relative_to(sys.prefix), fastreactor.__file__

installed = files("fastreactor") or []
suffixes = {file.suffix for file in installed}
assert {".pyi", ".so", ".typed"} <= suffixes, suffixes
assert not suffixes & {".c", ".h", ".pxd", ".pyx"}, suffixes
for file in installed:
    assert file.suffix != ".so" or b".debug_info" not in file.read_binary(), f"{file} has debug symbols"

server = fastreactor.Server()


@server.on(1)
def shout(conn: fastreactor.Connection, message: fastreactor.Message) -> None:
    conn.reply(message, message.body.upper())


server.listen(0)
with server, socket.create_connection(server.addresses[0], timeout=10) as client:
    client.sendall(b"\x00\x01\x00\x05hello")
    reply = client.makefile("rb").read(9)
assert reply == b"\x00\x01\x00\x05HELLO", reply
print("served a message from", Path(fastreactor.__file__).parent)
