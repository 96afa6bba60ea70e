"""Runs fastreactor, its peers and a bare C epoll server side by side, and checks every reply."""

import argparse
import os
import platform
import re
import resource
import signal
import sys
import time
from fnmatch import fnmatchcase
from pathlib import Path

from bench import chart, report
from bench.harness import run_row
from bench.lab import open_lab
from bench.model import Result, Row
from bench.suites import HEADLINES, ROWS, SUITES


def positive(text: str) -> float:
    if not 0 < (number := float(text)) < 3600:
        raise ValueError(text)
    return number


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="SUITE|ROW", help="what to run; wildcards work (default: everything)")
    add("--rounds", type=positive, default=5, help="alternating rounds (default: %(default)s)")
    add("--seconds", type=positive, default=0.2, help="length of a round (default: %(default)s)")
    add("--output", type=Path, default=Path("build/bench"), metavar="DIR", help="default: %(default)s")
    add("--free-threaded", metavar="PYTHON", help="a free-threaded interpreter that can import fastreactor")
    add("--list", action="store_true", help="list the rows and their targets")
    add("--redraw", action="store_true", help="run nothing; remake the tables and charts from saved rows")
    add("--check", action="store_true", help="exit with status 1 if a target is not met")
    return parser


def matching(pattern: str) -> list[Row]:
    named = [row for suite in SUITES if suite.name == pattern for row in suite.rows]
    return named or [row for row in ROWS if fnmatchcase(row.name, pattern)]


def list_rows(rows: list[Row]) -> None:
    for suite in SUITES:
        if chosen := [row for row in suite.rows if row in rows]:
            print(suite.name)
        for row in chosen:
            targets = ", ".join(report.show_target(target, row.metric) for target in row.all_targets)
            print(f"  {row.name:34}{report.JUDGED_BY[row.metric]:8}{targets}".rstrip())


def describe_setting(seconds: float) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores"
    kernel = platform.release().partition("-")[0]
    return f"{machine}, Linux {kernel}, CPython {platform.python_version()}, rounds of {seconds:g} s"


def run(rows: list[Row], args: argparse.Namespace) -> dict[str, Result]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    setting, results = describe_setting(args.seconds), {}
    with open_lab(args.free_threaded) as lab:
        for number, row in enumerate(rows, 1):
            start = time.monotonic()
            result = results[row.name] = run_row(row, lab, args.rounds, args.seconds, setting)
            if not result.skipped:
                report.save(args.output, row.name, result)
            line = report.progress_line(row, result)
            print(f"[{number}/{len(rows)}] {line} ({time.monotonic() - start:.1f} s)", file=sys.stderr)
    return results


def publish(folder: Path) -> None:
    saved = report.load(folder)
    (folder / "results.md").write_text(report.summary(SUITES, saved), encoding="utf-8")
    (folder / "details.md").write_text(report.details(ROWS, saved), encoding="utf-8")
    chart.draw(folder, ROWS, HEADLINES, saved)


def succeeded(row: Row, result: Result, check: bool) -> bool:
    if check:
        return not result.failures and all(result.meets(target, row.metric) for target in row.all_targets)
    return result.subject not in result.failures


def main() -> int:
    parser = make_parser()
    args = parser.parse_args()
    if unknown := [name for name in args.names if not matching(name)]:
        parser.error(f"no suite or row is called {', '.join(unknown)}; --list shows them")
    rows = list({row.name: row for name in args.names or ["*"] for row in matching(name)}.values())
    if args.list:
        list_rows(rows)
        return 0
    if args.redraw:
        saved = report.load(args.output)
        if not (results := {row.name: saved[row.name] for row in rows if row.name in saved}):
            parser.error(f"{args.output} holds no results for these rows")
    else:
        args.output.mkdir(parents=True, exist_ok=True)
        results = run(rows, args)
    publish(args.output)
    print(report.summary(SUITES, results), end="")
    return int(not all(succeeded(row, results[row.name], args.check) for row in rows if row.name in results))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Interrupted. Finished rows are saved, and --redraw makes their tables.")
