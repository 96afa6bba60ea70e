import sqlite3
from contextlib import closing

import pytest
from example_apps import load_example

from fastreactor.testing import running

PUT, GET, MISSING = 1, 2, 3


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("STORE_PATH", str(tmp_path / "store.sqlite3"))
    return load_example("sqlite_store").server


def test_writes_keep_their_order_and_survive_a_restart(server):
    with running(server) as app:
        client = app.connect()
        for number in range(20):
            client.send(b"key'; --\0%d" % number, id=PUT)
    with running(server) as app:
        client = app.connect()
        assert client.request(b"key'; --", id=GET).body == b"19"
        client.send(b"absent", id=GET)
        assert client.receive().id == MISSING


def test_client_that_waits_for_a_lock_holds_up_nobody_else(server, tmp_path):
    with running(server) as app, closing(sqlite3.connect(tmp_path / "store.sqlite3")) as outsider:
        writer, reader = app.connect(), app.connect()
        writer.request(b"key\0old", id=PUT)
        outsider.execute("BEGIN IMMEDIATE")
        with pytest.raises(TimeoutError):
            writer.request(b"key\0new", id=PUT, timeout=0.05)
        assert reader.request(b"key", id=GET).body == b"old"
        outsider.rollback()
        assert writer.request(b"key", id=GET).body == b"new"
