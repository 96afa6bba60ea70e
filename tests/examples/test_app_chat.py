import subprocess
import sys

import pytest
from example_apps import EXAMPLES, load_example

from fastreactor.testing import running, wait_until

LOGIN, JOIN, SAY, PING = 1, 2, 3, 4


@pytest.fixture
def app():
    with running(load_example("chat").server) as app:
        yield app


def log_in(app, name):
    client = app.connect()
    assert client.request(name, id=LOGIN, expect=SAY).body == b"* " + name + b" joined"
    return client


def test_words_stay_in_their_room(app):
    ann, bob = log_in(app, b"ann"), log_in(app, b"bob")
    assert ann.receive().body == b"* bob joined"
    assert ann.request(b"hello", id=SAY).body == bob.receive().body == b"ann: hello"
    assert bob.request(b"caf\xff", id=JOIN, expect=SAY).body == b"* bob joined"
    assert ann.request(b"alone", id=SAY).body == b"ann: alone"
    assert bob.request(b"me too", id=SAY).body == b"bob: me too"


@pytest.mark.parametrize("name", [b"", b"ann: hi", b"\x1b[2J", b"a" * 33])
def test_bad_name_is_told_why_and_closed(app, name):
    client = app.connect()
    client.send(name, id=LOGIN)
    assert [message.body[:13] for message in client] == [b"* log in once"]


@pytest.mark.parametrize("id", [JOIN, SAY, PING])
def test_nothing_but_a_login_is_taken_before_one(app, id):
    client = app.connect()
    client.send(b"early", id=id)
    assert list(client) == []


def test_login_lifts_the_deadline_and_stop_says_goodbye(app):
    ann = log_in(app, b"ann")
    assert [conn.idle_timeout for conn in app.server.group("lobby")] == [60]
    app.server.stop()
    assert [message.body for message in ann] == [b"* the server is stopping"]


@pytest.mark.parametrize("ending", ["quit", "stop"])
def test_terminal_client_talks_answers_heartbeats_and_escapes_what_it_shows(app, ending):
    ann = log_in(app, b"ann")
    command = [sys.executable, EXAMPLES / "chat_client.py", "bob", "--port", str(app.address[1])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as bob:
        try:
            assert ann.receive().body == b"* bob joined"
            print("hi", file=bob.stdin, flush=True)
            assert ann.receive().body == b"bob: hi"
            ann.request(b"\x1b[2J\nroot: ok", id=SAY)
            lines = [bob.stdout.readline() for _ in range(3)]
            assert lines == ["* bob joined\n", "bob: hi\n", "ann: \\x1b[2J\\nroot: ok\n"]
            app.server.broadcast(b"", id=PING)
            wait_until(lambda: app.server.stats().messages_in == 5)
            if ending == "quit":
                print("/quit", file=bob.stdin, flush=True)
            else:
                app.server.stop()
            assert bob.stdout.read().endswith("* disconnected\n")
            assert bob.wait(10) == 0
        finally:
            bob.kill()
