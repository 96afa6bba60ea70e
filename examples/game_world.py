"""A game world that moves at a fixed tick.

With dispatch="queue", handlers, hooks and the tick all run on one logic thread, so the world needs no
locks, and the network keeps moving during a slow tick.
"""

import itertools
import struct
from dataclasses import dataclass

import fastreactor

WELCOME, STEER, SNAPSHOT = 1, 2, 3
PLAYER_ID = struct.Struct(">Q")
DIRECTION = struct.Struct(">bb")
TICK = struct.Struct(">Q")  # A snapshot is this, then one POSITION for each player.
POSITION = struct.Struct(">QHH")
TICKS_PER_SECOND = 20
WORLD_SIZE = 1000
MAX_PLAYERS = (0xFFFF - TICK.size) // POSITION.size  # As many as one snapshot holds.

server = fastreactor.Server(dispatch="queue", limits=fastreactor.Limits(max_connections=MAX_PLAYERS))
players = {}


@dataclass
class Player:
    x: int = WORLD_SIZE // 2
    y: int = WORLD_SIZE // 2
    dx: int = 0
    dy: int = 0


@server.on_start
def start_ticking():
    server.call_every(1 / TICKS_PER_SECOND, tick, itertools.count())


def tick(ticks):
    snapshot = bytearray(TICK.pack(next(ticks)))
    for player_id, player in players.items():
        player.x = (player.x + player.dx) % WORLD_SIZE
        player.y = (player.y + player.dy) % WORLD_SIZE
        snapshot += POSITION.pack(player_id, player.x, player.y)
    server.group("players").send(snapshot, id=SNAPSHOT)


@server.on_connect
def joined(conn):
    players[conn.id] = Player()
    conn.send(PLAYER_ID.pack(conn.id), id=WELCOME)
    server.group("players").add(conn)


@server.on(STEER)
def steer(conn, message):
    player = players[conn.id]
    # Clients choose a direction; the speed is the server's to decide.
    player.dx, player.dy = (max(-1, min(step, 1)) for step in DIRECTION.unpack(message.body))


@server.on_close
def left(conn, reason):
    del players[conn.id]


if __name__ == "__main__":
    server.listen(9000)
    server.run()
