#!/usr/bin/env bash
# Builds a copy of the framing layer with ASan, UBSan and coverage counters, and fuzzes it.
#
# usage: tests/fuzz/fuzz_decoder.sh [SECONDS [LIBFUZZER_ARGUMENT...]]
# Needs clang, and a `python` with Cython, setuptools and atheris. A failing input is saved as ./crash-*.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT

(
    cd "$root"
    git ls-files setup.py fastreactor/{_cpython.pxd,errors.py,framing,_poll/platform.h} | xargs cp --parents -t "$copy"
    cd "$copy"
    touch fastreactor/__init__.py
    CC=clang LDSHARED="clang -shared" FASTREACTOR_SANITIZE=address,undefined,fuzzer-no-link \
        python setup.py --quiet build_ext --inplace
)

runtime=$(python -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so
LD_PRELOAD=$runtime PYTHONPATH=$copy PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
    python "$root/tests/fuzz/fuzz_decoder.py" -max_total_time="${1:-60}" -max_len=600 -len_control=0 "${@:2}"
