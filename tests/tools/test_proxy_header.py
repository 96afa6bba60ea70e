import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastreactor._core.proxy import parse_proxy_header

SIGNATURE = bytes.fromhex("0d0a0d0a000d0a515549540a")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
ports = st.integers(0, 65535)
address_pairs = st.one_of(st.tuples(st.ip_addresses(v=v), st.ip_addresses(v=v)) for v in (4, 6))


def binary(command, protocol, block):
    return SIGNATURE + struct.pack(">BBH", command, protocol, len(block)) + block


def shown(address):
    mapped = getattr(address, "ipv4_mapped", None)
    return str(address if mapped is None else mapped)


def assert_parsed_at_every_split(header, peer, local, following=b"\r\nPROXY \0"):
    assert [parse_proxy_header(header[:size]) for size in range(len(header))] == [None] * len(header)
    assert parse_proxy_header(header) == (len(header), peer, local)
    assert parse_proxy_header(header + following) == (len(header), peer, local)


@seeded
@given(address_pairs, ports, ports, st.binary())
def test_text_header_gives_its_addresses(hosts, peer_port, local_port, following):
    peer, local = hosts
    header = f"PROXY TCP{peer.version} {peer} {local} {peer_port} {local_port}\r\n".encode()
    assert_parsed_at_every_split(header, (shown(peer), peer_port), (shown(local), local_port), following)


@seeded
@given(address_pairs, ports, ports, st.binary(), st.binary())
def test_binary_header_gives_its_addresses_and_skips_extensions(hosts, peer_port, local_port, extra, rest):
    peer, local = hosts
    block = peer.packed + local.packed + struct.pack(">HH", peer_port, local_port) + extra
    header = binary(0x21, 0x11 if peer.version == 4 else 0x21, block)
    assert_parsed_at_every_split(header, (shown(peer), peer_port), (shown(local), local_port), rest)


def test_other_spellings_of_an_address_come_out_the_same():
    header = b"PROXY TCP6 ::ffff:192.0.2.1 2001:0DB8:0:0:0:0:0:1 1 2\r\n"
    assert_parsed_at_every_split(header, ("192.0.2.1", 1), ("2001:db8::1", 2))


@pytest.mark.parametrize(
    "header",
    [
        b"PROXY UNKNOWN\r\n",
        b"PROXY UNKNOWN " + b" ".join([b":".join([b"ffff"] * 8)] * 2) + b" 65535 65535\r\n",
        binary(0x20, 0x00, b""),
        binary(0x20, 0x11, bytes(12)),
        binary(0x20, 0xFF, b"ignored"),
        binary(0x21, 0x00, b""),
        binary(0x21, 0x10, b""),
        binary(0x21, 0x31, bytes(216)),
    ],
)
def test_header_without_ip_addresses_leaves_the_real_ones(header):
    assert_parsed_at_every_split(header, None, None)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"G", "expected a PROXY protocol header"),
        (b"\x16\x03\x01", "expected a PROXY protocol header"),
        (b"\r\n\r\n\x01", "expected a PROXY protocol header"),
        (b"PROXY TCP5", "not TCP4, TCP6 or UNKNOWN"),
        (b"PROXY \r\n", "not TCP4, TCP6 or UNKNOWN"),
        (b"PROXY UNKNOWN\n", "CR LF"),
        (b"PROXY UNKNOWN\r ", "CR LF"),
        (b"PROXY UNKNOWN\r\r\n", "CR LF"),
        (b"PROXY UNKNOWN".ljust(106) + b"\r\n", "longer than 107"),
        (b"PROXY TCP4 \x1b", "character"),
        (b"PROXY TCP6 fe80::1%", "character"),
        (b"PROXY TCP4 1.1.1.1 2.2.2.2 1\r\n", "two addresses and two ports"),
        (b"PROXY TCP4 1.1.1.1  2.2.2.2 1 2\r\n", "single spaces"),
        (b"PROXY TCP4 1.1.1.01 2.2.2.2 1 2\r\n", "Leading zeros"),
        (b"PROXY TCP4 ::1 ::1 1 2\r\n", "4 octets"),
        (b"PROXY TCP6 1.1.1.1 2.2.2.2 1 2\r\n", "1.1.1.1"),
        (b"PROXY TCP4 1.1.1.1 2.2.2.2 01 2\r\n", "'01' is not a port"),
        (b"PROXY TCP4 1.1.1.1 2.2.2.2 1 65536\r\n", "'65536' is not a port"),
        (SIGNATURE + b"\x11", "version and command 0x11"),
        (SIGNATURE + b"\x22", "version and command 0x22"),
        (SIGNATURE + b"\x21\x41", "family and transport 0x41"),
        (SIGNATURE + b"\x21\x13", "family and transport 0x13"),
        (SIGNATURE + b"\x21\x21\x00\x0c", "declares 12 bytes, but its addresses take 36"),
    ],
)
def test_bad_header_is_refused_with_its_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        parse_proxy_header(data)


@settings(seeded, max_examples=300)
@given(st.sampled_from([b"", b"PROXY TCP4 ", b"PROXY UNKNOWN", SIGNATURE + b"\x21"]), st.binary(max_size=120))
def test_a_verdict_is_final_and_errors_are_printable(opening, rest):
    data, verdicts = opening + rest, []
    for size in range(len(data) + 1):
        try:
            verdicts.append(parse_proxy_header(data[:size]))
        except ValueError as error:
            assert str(error).isprintable()
            verdicts.append("refused")
    assert len(set(verdicts[verdicts.count(None) :])) <= 1
    assert verdicts[-1] is not None or set(verdicts) == {None}
