"""Check this machine's limits against a number of connections. It changes nothing."""

import argparse
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fastreactor.cli import options
from fastreactor.cli.options import CommandError
from fastreactor.limits import GIB, Limits

ROOT = Path("/")
SYSCTL = "/usr/sbin/sysctl" if sys.platform == "darwin" else "/sbin/sysctl"
SPARE_DESCRIPTORS = 256
# The kernel spreads connections by a hash, so the fullest worker has somewhat more than its share.
UNEVENNESS = 1.05
# An idle socket with its epoll entry, in the kernel, and what the server adds to that.
CONNECTION_BYTES = 4096
WORKER_BYTES = 20 << 20
# Linux charges socket buffers by the page, so a broadcast can take a page for each connection.
PAGES_PER_CONNECTION = 1


class Finding(NamedTuple):
    topic: str
    have: float
    need: int
    remedy: str
    binding: bool = True
    """False if the server can hold the connections regardless."""

    @property
    def verdict(self) -> str:
        return "ok" if self.have >= self.need else "CHANGE" if self.binding else "advice"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--connections",
        type=options.count,
        default=10_000,
        metavar="N",
        help="to hold at once (default: 10000)",
    )
    parser.add_argument("--workers", type=options.count, default=1, metavar="N", help="default: 1")


def main(args: argparse.Namespace) -> None:
    if sys.platform == "win32":
        raise CommandError(
            "Windows has no descriptor limit to read. There each turn of a loop polls all its sockets, "
            "so spread many connections over --workers, or serve them from Linux"
        )
    findings = list(check_descriptors(args.connections, args.workers))
    findings += (check_linux if sys.platform == "linux" else check_bsd)(args.connections, args.workers)
    print(f"For {args.connections:,} connections in {args.workers} process{'es' * (args.workers > 1)}:")
    for finding in findings:
        have = "unlimited" if finding.have >= 1 << 62 else f"{int(finding.have):,}"
        print(f"  {finding.verdict:8}{finding.topic}: {have}, and {finding.need:,} wanted")
        if finding.verdict != "ok":
            print(f"{'':12}{finding.remedy}")
    changes = sum(finding.verdict == "CHANGE" for finding in findings)
    print(f"{changes} to change." if changes else "Nothing has to change.", "This command changed nothing.")


def descriptors_each(connections: int, workers: int) -> int:
    return math.ceil(connections / workers * (UNEVENNESS if workers > 1 else 1)) + SPARE_DESCRIPTORS


def check_descriptors(connections: int, workers: int) -> Iterator[Finding]:
    assert sys.platform != "win32"
    import resource

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    need = descriptors_each(connections, workers)
    remedy = f"ulimit -Hn {need} (as root), LimitNOFILE={need} (systemd), --ulimit nofile={need} (Docker)"
    if hard > SPARE_DESCRIPTORS:
        remedy += f"; or use --workers {math.ceil(connections * UNEVENNESS / (hard - SPARE_DESCRIPTORS))}"
    have = math.inf if hard == resource.RLIM_INFINITY else hard
    yield Finding("descriptors per process (the hard limit of ulimit -n)", have, need, remedy)


def read_numbers(path: str) -> list[int]:
    """Empty if this kernel or container does not show it, or it is `max`."""
    try:
        return [int(word) for word in (ROOT / path).read_text().split()]
    except (OSError, ValueError):
        return []


def sysctl(name: str) -> list[int]:
    if sys.platform == "linux":
        return read_numbers("proc/sys/" + name.replace(".", "/"))
    import subprocess

    words = subprocess.run([SYSCTL, "-n", name], capture_output=True, check=False).stdout.split()
    return [int(word) for word in words if word.isdigit()]


def at_least(topic: str, name: str, need: int, *, binding: bool = True) -> Iterator[Finding]:
    for have in sysctl(name):
        yield Finding(f"{topic} ({name})", have, need, f"sysctl -w {name}={need}", binding)


def wanted_backlog(connections: int, workers: int) -> int:
    """Room for a tenth of the clients to reconnect at the same moment."""
    return max(128, min(Limits().backlog, connections // workers // 10))


def check_linux(connections: int, workers: int) -> Iterator[Finding]:
    each, backlog = descriptors_each(connections, workers), wanted_backlog(connections, workers)
    yield from at_least("ceiling on that limit", "fs.nr_open", each)
    yield from at_least("descriptors in all", "fs.file-max", each * workers)
    yield from at_least("epoll watches", "fs.epoll.max_user_watches", each * workers)
    yield from at_least("accept backlog", "net.core.somaxconn", backlog, binding=False)
    yield from at_least("handshake backlog", "net.ipv4.tcp_max_syn_backlog", backlog, binding=False)
    if any(sysctl("net.netfilter.nf_conntrack_count")):  # else no firewall rule uses it
        yield from at_least("tracked connections", "net.netfilter.nf_conntrack_max", connections * 5 // 4)
    if pages := sysctl("net.ipv4.tcp_mem"):
        need = connections * PAGES_PER_CONNECTION
        remedy = f"if all may lag at once: sysctl -w net.ipv4.tcp_mem='{need // 2} {need * 3 // 4} {need}'"
        yield Finding("pages of TCP memory (net.ipv4.tcp_mem)", pages[-1], need, remedy, binding=False)
    yield from check_ports(
        "net.ipv4.ip_local_port_range", sysctl("net.ipv4.ip_local_port_range"), connections
    )
    yield from check_memory(connections, workers, read_numbers("sys/fs/cgroup/memory.max"))


def check_bsd(connections: int, workers: int) -> Iterator[Finding]:
    each = descriptors_each(connections, workers)
    yield from at_least("ceiling on that limit", "kern.maxfilesperproc", each)
    yield from at_least("descriptors in all", "kern.maxfiles", each * workers)
    yield from at_least("accept backlog", "kern.ipc.somaxconn", wanted_backlog(connections, 1), binding=False)
    ports = sysctl("net.inet.ip.portrange.first") + sysctl("net.inet.ip.portrange.last")
    yield from check_ports("net.inet.ip.portrange", ports, connections)
    yield from check_memory(connections, workers, [])


def check_ports(name: str, bounds: list[int], connections: int) -> Iterator[Finding]:
    if len(bounds) == 2:
        ports = abs(bounds[1] - bounds[0]) + 1
        remedy = (
            "only outgoing connections use these: a proxy or load test on this machine needs "
            f"{math.ceil(connections / ports)} source addresses or server ports"
        )
        yield Finding(f"local ports ({name})", ports, connections, remedy, binding=False)


def check_memory(connections: int, workers: int, container_limit: list[int]) -> Iterator[Finding]:
    assert sys.platform != "win32"
    have = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *container_limit])
    need = connections * CONNECTION_BYTES + workers * WORKER_BYTES
    remedy = f"provide {need / GIB:.1f} GiB, and more for TLS, buffered data and the app's own state"
    yield Finding("MiB of memory", have >> 20, need >> 20, remedy)
