"""The header that a load balancer puts before a client's bytes: PROXY protocol versions 1 and 2.

The format is HAProxy's, from doc/proxy-protocol.txt in its source.
"""

import re
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

V1_SIGNATURE = b"PROXY "
V1_OPENINGS = (b"PROXY TCP4 ", b"PROXY TCP6 ", b"PROXY UNKNOWN")
V1_MAX_SIZE = 107

V2_SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
V2_FIXED_SIZE = 16
V2_LOCAL, V2_PROXY = 0x20, 0x21
V2_UNSPECIFIED, V2_INET, V2_INET6, V2_UNIX = range(4)
V2_LAST_TRANSPORT = 2
V2_ADDRESS_BLOCK_SIZES = {V2_UNSPECIFIED: 0, V2_INET: 12, V2_INET6: 36, V2_UNIX: 216}


class ProxyHeader(NamedTuple):
    """`peer` and `local` are None where the socket's own addresses apply, as for a health check."""

    size: int
    peer: tuple[str, int] | None = None
    local: tuple[str, int] | None = None


def parse_proxy_header(data: bytes) -> ProxyHeader | None:
    """Read the header at the start of `data`. None means that more bytes are needed.

    Raises ValueError for bytes that are not a header, without waiting for more where the start shows it.
    """
    if _could_start_with(data, V2_SIGNATURE):
        return _parse_binary(data)
    if _could_start_with(data, V1_SIGNATURE):
        return _parse_text(data[:V1_MAX_SIZE])
    raise ValueError(
        f"expected a PROXY protocol header, but the first bytes are {bytes(data[:16])!r}; "
        "connect through the proxy, or listen without proxy_protocol"
    )


def _could_start_with(data: bytes, opening: bytes) -> bool:
    return opening.startswith(data[: len(opening)])


def _host(address: IPv4Address | IPv6Address) -> str:
    # A dual-stack proxy reports IPv4 clients as ::ffff:a.b.c.d; direct connections show them as IPv4.
    mapped = address.ipv4_mapped if isinstance(address, IPv6Address) else None
    return str(address if mapped is None else mapped)


def _parse_text(data: bytes) -> ProxyHeader | None:
    line, ended, _ = data.partition(b"\r\n")
    try:
        if not any(_could_start_with(data, opening) for opening in V1_OPENINGS):
            raise ValueError("the protocol is not TCP4, TCP6 or UNKNOWN")
        if re.search(rb"\n|\r.", line + ended[:1]):
            raise ValueError("the line does not end in CR LF")
        if not ended and len(data) == V1_MAX_SIZE:
            raise ValueError(f"the line is longer than {V1_MAX_SIZE} bytes")
        if line.startswith(b"PROXY TCP") and re.search(rb"[^0-9A-Fa-f.: \r]", line[len(b"PROXY TCP4") :]):
            raise ValueError("it holds a character that is part of no address or port")
        return _parse_line(line) if ended else None
    except ValueError as error:
        raise ValueError(f"bad PROXY protocol v1 header {bytes(line)!r}: {error}") from None


def _parse_line(line: bytes) -> ProxyHeader:
    size = len(line) + len(b"\r\n")
    if line.startswith(b"PROXY UNKNOWN"):
        return ProxyHeader(size)
    _, protocol, *words = line.decode("ascii").split(" ")
    if len(words) != 4:
        raise ValueError("expected two addresses and two ports, separated by single spaces")
    address = IPv4Address if protocol == "TCP4" else IPv6Address
    peer, local = _host(address(words[0])), _host(address(words[1]))
    return ProxyHeader(size, (peer, _port(words[2])), (local, _port(words[3])))


def _port(word: str) -> int:
    if not word.isdigit() or str(int(word)) != word or int(word) > 65535:
        raise ValueError(f"{word!r} is not a port from 0 to 65535 without leading zeros")
    return int(word)


def _parse_binary(data: bytes) -> ProxyHeader | None:
    if len(data) > 12 and data[12] not in (V2_LOCAL, V2_PROXY):
        raise ValueError(f"bad PROXY protocol v2 header: unknown version and command {data[12]:#04x}")
    if len(data) < 14:
        return None
    # LOCAL is the proxy speaking for itself, and its address family is to be ignored.
    family, transport = divmod(data[13], 16) if data[12] == V2_PROXY else (V2_UNSPECIFIED, 0)
    if family not in V2_ADDRESS_BLOCK_SIZES or transport > V2_LAST_TRANSPORT:
        raise ValueError(f"bad PROXY protocol v2 header: unknown family and transport {data[13]:#04x}")
    if len(data) < V2_FIXED_SIZE:
        return None
    if not transport:
        family = V2_UNSPECIFIED
    declared, needed = int.from_bytes(data[14:V2_FIXED_SIZE]), V2_ADDRESS_BLOCK_SIZES[family]
    if declared < needed:
        raise ValueError(
            f"bad PROXY protocol v2 header: it declares {declared} bytes, but its addresses take {needed}"
        )
    size = V2_FIXED_SIZE + declared  # Whatever follows the addresses is optional, and skipped.
    if len(data) < size:
        return None
    if family in (V2_UNSPECIFIED, V2_UNIX):
        return ProxyHeader(size)
    block = bytes(data[V2_FIXED_SIZE : V2_FIXED_SIZE + needed])
    address, width = (IPv4Address, 4) if family == V2_INET else (IPv6Address, 16)
    peer = _host(address(block[:width])), int.from_bytes(block[-4:-2])
    local = _host(address(block[width:-4])), int.from_bytes(block[-2:])
    return ProxyHeader(size, peer, local)
