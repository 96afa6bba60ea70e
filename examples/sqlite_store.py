"""A key-value store that makes blocking sqlite3 calls.

With dispatch="strand", handlers run on a pool of threads. One connection's messages stay in order, and
a client that waits for the disk or for a lock holds up nobody else.
"""

import os
import sqlite3
from contextlib import contextmanager
from queue import SimpleQueue

import fastreactor

PUT, GET, MISSING = 1, 2, 3  # PUT's body is the key, a zero byte and the value. GET's is the key.
THREADS = 8

server = fastreactor.Server(dispatch="strand", pool_size=THREADS)
idle_databases = SimpleQueue()


@server.on_start
def open_databases():
    path = os.environ.get("STORE_PATH", "store.sqlite3")
    for _ in range(THREADS):
        idle_databases.put(sqlite3.connect(path, timeout=30, check_same_thread=False))
    with transaction() as database:
        database.execute("PRAGMA journal_mode = WAL")  # Readers then never wait for a writer.
        database.execute("CREATE TABLE IF NOT EXISTS store (key BLOB PRIMARY KEY, value BLOB NOT NULL)")


@server.on_stop
def close_databases():
    while not idle_databases.empty():
        idle_databases.get().close()


@contextmanager
def transaction():
    database = idle_databases.get()
    try:
        with database:
            yield database
    finally:
        idle_databases.put(database)


@server.on(PUT)
def put(conn, message):
    key, _, value = message.body.partition(b"\0")
    with transaction() as database:
        database.execute("INSERT OR REPLACE INTO store VALUES (?, ?)", (key, value))
    conn.reply(message, b"")  # Only now, so that an answer means that it is committed.


@server.on(GET)
def get(conn, message):
    with transaction() as database:
        row = database.execute("SELECT value FROM store WHERE key = ?", (message.body,)).fetchone()
    if row is None:
        conn.reply(message, b"", id=MISSING)
    else:
        conn.reply(message, row[0])


if __name__ == "__main__":
    server.listen(9000)
    server.run()
