"""Coverage-guided fuzzing of the PROXY header parser: python tests/fuzz/fuzz_proxy.py -max_total_time=60"""

import sys
from ipaddress import ip_address

import atheris

with atheris.instrument_imports(include=["fastreactor._core.proxy"]):
    from fastreactor._core.proxy import V1_OPENINGS, V2_SIGNATURE, parse_proxy_header

# The first byte chooses an opening, so that the fuzzer's time goes on what follows the signatures.
OPENINGS = (b"", V2_SIGNATURE, b"PROXY TCP4 1.2.3.4 5.6.7.8 ", b"PROXY TCP6 ::1 ", *V1_OPENINGS)


def check(seed):
    data = OPENINGS[seed[0] % len(OPENINGS)] + seed[1:] if seed else b""
    try:
        header = parse_proxy_header(data)
    except ValueError as error:
        assert type(error) is ValueError and str(error).isprintable()
        return
    if header is None:
        assert parse_proxy_header(data[:-1]) is None
        return
    assert header.size <= len(data)
    assert parse_proxy_header(data[: header.size]) == header
    assert parse_proxy_header(data[: header.size - 1]) is None
    for host, port in filter(None, (header.peer, header.local)):
        assert str(ip_address(host)) == host and 0 <= port <= 65535


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
