"""Builds the extensions in the current folder for another platform. cross-check calls this.

usage: cross_build.py PLATFORM PYTHON_HEADERS COMPILER... [-- LIBRARY...]
"""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from setuptools import Extension

sys.path.insert(0, os.getcwd())
from setup import extensions


def build(module: Extension, suffix: str, compiler: list[str], libraries: list[str]) -> None:
    built = Path(module.sources[0]).with_suffix(suffix)
    newest_input = max(os.path.getmtime(path) for path in [*module.sources, *module.depends])
    if not built.exists() or built.stat().st_mtime < newest_input:
        flags = ["-shared", "-O1", "-g0", "-DNDEBUG", "-fwrapv", "-Werror=implicit-function-declaration"]
        flags += [f"-I{folder}" for folder in module.include_dirs]
        libraries = libraries + [f"-l{name}" for name in module.libraries]
        subprocess.run([*compiler, *flags, *module.sources, *libraries, "-o", built], check=True)
    shutil.copy(built, Path(*module.name.split(".")).with_suffix(suffix))


def main(platform: str, headers: str, *command: str) -> None:
    end = command.index("--") if "--" in command else len(command)
    build_one = partial(
        build,
        suffix=".pyd" if platform == "win32" else ".so",
        compiler=[*command[:end], f"-I{headers}"],
        libraries=[*command[end + 1 :]],
    )
    modules = extensions(platform)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(build_one, modules))
    print(f"compiled and linked {len(modules)} modules")


if __name__ == "__main__":
    main(*sys.argv[1:])
