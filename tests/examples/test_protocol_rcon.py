import pytest
from example_apps import load_example
from outside_clients import client_module

from fastreactor.testing import running


@pytest.fixture
def console(monkeypatch):
    monkeypatch.setenv("RCON_PASSWORD", "secret")
    with running(load_example("rcon_console").server) as console:
        yield console


def test_rcon_logs_in_and_runs_commands(console):
    with client_module("rcon.source").Client(*console.address, passwd="secret", timeout=10) as client:
        assert client.run("echo", "hello", "there") == "hello there"
        assert client.run("status") == "operators: 1"
        assert client.run("dance").startswith("commands:")


def test_rcon_is_told_of_a_wrong_password(console):
    rcon = client_module("rcon.source")
    with (
        rcon.Client(*console.address, timeout=10) as client,
        pytest.raises(client_module("rcon.exceptions").WrongPassword),
    ):
        client.login("guess")


def test_a_command_before_the_login_is_refused(console):
    client = console.connect()
    client.send(b"status", id=2, request=5)
    assert [(answer["request"], answer.body) for answer in client] == [(-1, b"")]
