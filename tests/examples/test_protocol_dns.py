import pytest
from example_apps import load_example
from outside_clients import client_program, output_of

from fastreactor.testing import running


@pytest.fixture
def nameserver():
    with running(load_example("dns_server").server) as nameserver:
        yield nameserver


def dig(nameserver, *arguments):
    host, port = nameserver.address
    return output_of(
        client_program("dig", "bind9-dnsutils"), "-r", "+tcp", "-p", port, f"@{host}", *arguments
    )


def test_dig_resolves_several_names_over_one_connection(nameserver):
    answers = dig(nameserver, "+short", "+keepopen", "www.example.test", "MAIL.example.test")
    assert answers.split() == ["192.0.2.1", "192.0.2.2"]


def test_dig_can_tell_a_missing_name_from_a_missing_record(nameserver):
    assert "status: NXDOMAIN" in dig(nameserver, "other.example.test")
    no_record = dig(nameserver, "www.example.test", "MX")
    assert "status: NOERROR" in no_record and "ANSWER: 0" in no_record


def test_a_truncated_question_is_a_format_error(nameserver):
    answer = nameserver.connect().request(b"id\0\0\0\1" + bytes(6) + b"\x09www")
    assert answer.body == b"id\x84\x01" + bytes(8)
