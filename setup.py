"""Builds each .pyx as its own extension. docs/contributing.md describes the switches read here."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SANITIZE = os.environ.get("FASTREACTOR_SANITIZE", "")
COVERAGE = bool(os.environ.get("FASTREACTOR_COVERAGE"))

DIRECTIVES = {
    "language_level": 3,
    "binding": False,
    "auto_pickle": False,
    "autotestdict": False,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "freethreading_compatible": True,
    "linetrace": COVERAGE,
}
ONLY_ON = {"epoll.pyx": "linux", "kqueue.pyx": "darwin"}
# Cython's support code, built once. For memoryviews alone it would triple each module's build time.
SHARED_SUPPORT = "fastreactor._cython_support"


def compiler_flags(platform):
    """Flags for compiling and for linking. They add to Python's own, which setting CFLAGS would drop."""
    if platform == "win32":
        return [], []
    if SANITIZE:
        checks = [f"-fsanitize={SANITIZE}", "-fno-sanitize-recover=all"]
        return ["-O1", "-g1", "-fno-omit-frame-pointer", *checks], checks
    common = ["-O2", "-g0", "-fvisibility=hidden"]
    if platform == "darwin":
        return common, ["-Wl,-x", "-Wl,-dead_strip"]
    return [*common, "-fno-plt"], []


def switches_stamp():
    """A file that is touched when the switches change, so that everything is rebuilt."""
    stamp, switches = Path("build/switches"), f"{SANITIZE} {COVERAGE}"
    if not stamp.exists() or stamp.read_text() != switches:
        stamp.parent.mkdir(exist_ok=True)
        stamp.write_text(switches)
    return stamp.as_posix()


def extensions(platform):
    """The modules for a `sys.platform`, translated to C. Cross builds call this too."""
    compile_flags, link_flags = compiler_flags(platform)
    depends = ["fastreactor/_poll/platform.h", switches_stamp()]
    sources = {
        ".".join(source.with_suffix("").parts): [source.as_posix()]
        for source in sorted(Path("fastreactor").rglob("*.pyx"))
        if ONLY_ON.get(source.name, platform) == platform
    }
    modules = [
        Extension(
            name,
            files,
            include_dirs=["fastreactor/_poll"],
            depends=depends,
            define_macros=[("CYTHON_TRACE_NOGIL", "1"), ("CYTHON_USE_SYS_MONITORING", "0")] * COVERAGE,
            libraries=["ws2_32"] if platform == "win32" else [],
            extra_compile_args=compile_flags,
            extra_link_args=link_flags,
        )
        for name, files in {SHARED_SUPPORT: [], **sources}.items()
    ]
    return cythonize(
        modules,
        # Cython's coverage plug-in looks for the C beside the source.
        build_dir=None if COVERAGE else "build",
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=SHARED_SUPPORT,
        cache="CYTHON_CACHE_DIR" in os.environ,
        nthreads=os.cpu_count(),
        quiet=True,
    )


if __name__ == "__main__":
    setup(ext_modules=extensions(sys.platform), options={"build_ext": {"parallel": os.cpu_count()}})
