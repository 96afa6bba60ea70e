"""Clients that others wrote. A missing one skips the test, except in CI, where it must be installed."""

import importlib
import os
import shutil
import subprocess
import sys

import pytest


def missing(what, installable=True):
    (pytest.fail if installable and os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def client_module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        missing(f"the Python package {name.partition('.')[0]}, from the test extra")


def client_program(name, package):
    return shutil.which(name) or missing(
        f"the program {name}, from the Debian package {package}", sys.platform == "linux"
    )


def output_of(*command, status=0, env=os.environ, **options):
    # A sanitizer that is preloaded for our extensions hangs some programs.
    options["env"] = {name: value for name, value in env.items() if name != "LD_PRELOAD"}
    done = subprocess.run(
        list(map(str, command)), capture_output=True, encoding="utf-8", timeout=20, check=False, **options
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr
