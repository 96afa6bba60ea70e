"""A client's options, addresses and TLS."""

import enum
import os
import signal
import socket
import ssl
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from scripted_server import echo, read_to_end, scripted_server, unused_address

from fastreactor.client import ConnectionClosed, connect, connect_async
from fastreactor.framing import (
    Lines,
)


def echo_until_cut_off(sock):
    with suppress(OSError):
        echo(sock)


@pytest.mark.skipif(not hasattr(socket, "AF_UNIX"), reason="no Unix sockets")
def test_unix_socket_with_tls_checks_the_name_given(dial, contexts):
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be longer than a socket's path may be.
        path = Path(folder, "socket")
        with (
            scripted_server(echo, contexts[0], str(path)),
            dial(path=path, ssl=contexts[1], server_hostname="service.example") as client,
        ):
            assert client.request(b"hi", id=1).body == b"hi"
            assert client.ssl_object.getpeercert()["subjectAltName"]


@pytest.mark.skipif(not hasattr(socket, "AF_UNIX"), reason="no Unix sockets")
@pytest.mark.parametrize("kind", [os.fsencode, lambda path: enum.StrEnum("Paths", {"ONE": path}).ONE])
def test_path_may_be_bytes_or_a_kind_of_str(dial, kind):
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "socket"))
        with scripted_server(echo, path=path), dial(path=kind(path)) as client:
            assert client.request(b"hi", id=1).body == b"hi"


def test_tls_refuses_an_unknown_authority_and_a_wrong_name(dial, contexts):
    for options in {"ssl": True}, {"ssl": contexts[1], "server_hostname": "other.example"}:
        with (
            scripted_server(echo, contexts[0]) as (address, _),
            pytest.raises(ssl.SSLCertVerificationError),
            dial(*address, **options),
        ):
            pass


@pytest.mark.parametrize("during", ["encrypt", "decrypt"])
def test_signal_handler_does_not_wait_for_the_call_that_it_interrupted(contexts, during):
    def interrupt(*_):
        with pytest.raises(RuntimeError, match="interrupted"):
            client.request(b"", 2)
        if during == "decrypt":
            assert not client.close()
        handled.append(True)

    def signal_inside(frame, event, _):  # TLS is where Python code runs while a call holds a lock.
        if event == "call" and frame.f_code.co_name == during and not handled:
            signal.raise_signal(signal.SIGINT)

    handled = []
    with (
        scripted_server(echo_until_cut_off, contexts[0]) as (address, _),
        connect(*address, ssl=contexts[1]) as client,
    ):
        previous = signal.signal(signal.SIGINT, interrupt)
        sys.setprofile(signal_inside)
        try:
            with suppress(ConnectionClosed):
                client.request(b"", 1)
        finally:
            sys.setprofile(None)
            signal.signal(signal.SIGINT, previous)
    assert handled


@pytest.mark.parametrize("during", ["write", "read"])
def test_an_interrupt_inside_tls_ends_the_client_rather_than_skip_a_record(contexts, during):
    def interrupt_inside(frame, event, _):
        if event == "return" and frame.f_code is getattr(ssl.SSLObject, during).__code__:
            raise KeyboardInterrupt

    with (
        scripted_server(echo_until_cut_off, contexts[0]) as (address, _),
        connect(*address, ssl=contexts[1]) as client,
    ):
        client.request(b"past the session tickets", 1)
        sys.setprofile(interrupt_inside)
        try:
            with pytest.raises(KeyboardInterrupt):
                client.request(b"lost", 1)
        finally:
            sys.setprofile(None)
        with pytest.raises(ConnectionError, match="interrupted inside TLS"):
            client.request(b"next", 1)


def test_silent_tls_server_times_out(dial, contexts):
    with (
        scripted_server(read_to_end) as (address, _),
        pytest.raises(TimeoutError, match="TLS handshake"),
        dial(*address, ssl=contexts[1], timeout=0.1),
    ):
        pass


def test_refused_connection_names_the_address(dial):
    host, port = unused_address()
    with pytest.raises(ConnectionRefusedError, match=f"cannot connect to {host}:{port}"), dial(host, port):
        pass


@pytest.mark.parametrize("function", [connect, connect_async])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"port": None}, "either a host and a port"),
        ({"path": "socket"}, "either a host and a port"),
        ({"host": ("127.0.0.1", 1)}, "host must be a string"),
        ({"port": "9000"}, "port must be an integer"),
        ({"port": 65536}, "port must be from"),
        ({"framing": Lines}, "framing must be"),
        ({"timeout": -1}, "timeout must be"),
        ({"ssl": "yes"}, "ssl must be"),
        ({"server_hostname": "service.example"}, "only for TLS"),
    ],
)
def test_bad_option_is_named(function, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        function(**{"port": unused_address()[1], **options})
