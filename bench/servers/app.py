"""The chat server that `fastreactor run --workers` is given."""

from bench.servers.subject import build

server = build(["chat"])
