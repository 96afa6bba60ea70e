import sys
from types import SimpleNamespace

import pytest

from fastreactor.cli import doctor, main

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="these settings are Linux's")


@pytest.fixture
def machine(tmp_path, monkeypatch, capsys):
    """Runs the doctor on a machine that has only the given kernel settings."""

    def examine(arguments, hard_limit, settings):
        for name, value in settings.items():
            path = tmp_path / "proc/sys" / name.replace(".", "/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")
        monkeypatch.setattr(doctor, "ROOT", tmp_path)
        monkeypatch.setattr("resource.getrlimit", lambda _: (1024, hard_limit))
        assert main(["doctor", *arguments.split()]) == 0
        return capsys.readouterr().out

    return examine


@linux_only
def test_each_limit_that_is_too_low_comes_with_its_remedy(machine):
    settings = {
        "fs.nr_open": 65536,
        "fs.epoll.max_user_watches": 50_000,
        "net.core.somaxconn": 128,
        "net.ipv4.tcp_mem": "1 2 3",
        "net.ipv4.ip_local_port_range": "10001\t20000",
    }
    report = machine("--connections 100000", 20_000, settings)
    for remedy in (
        "LimitNOFILE=100256",
        "--workers 6",
        "fs.nr_open=100256",
        "fs.epoll.max_user_watches=100256",
        "net.core.somaxconn=10000",
        "net.ipv4.tcp_mem='50000 75000 100000'",
        "10 source addresses",
    ):
        assert remedy in report
    assert "3 to change" in report


@linux_only
def test_the_advised_number_of_workers_is_enough(machine):
    assert "Nothing has to change" in machine("--connections 100000 --workers 6", 20_000, {})


@linux_only
def test_on_macos_the_settings_come_from_sysctl(machine, tmp_path, monkeypatch):
    sysctl = tmp_path / "sysctl"
    answers = "*perproc) echo 24576;; *first) echo 49152;; *last) echo 65535;;"
    sysctl.write_text(f"#!/bin/sh\ncase $2 in {answers} esac")
    sysctl.chmod(0o700)
    monkeypatch.setattr(doctor, "SYSCTL", sysctl)
    monkeypatch.setattr(doctor, "sys", SimpleNamespace(platform="darwin"))
    report = machine("--connections 100000", 1 << 20, {})
    assert "kern.maxfilesperproc=100256" in report
    assert "7 source addresses" in report
    assert "1 to change" in report


def test_doctor_reads_this_machine(capsys):
    status = main(["doctor", "--connections", "100"])
    report, error = capsys.readouterr()
    if sys.platform == "win32":
        assert status == 1 and "no descriptor limit" in error
    else:
        assert status == 0 and "ok      descriptors per process" in report
