"""The `fastreactor` command. Each subcommand is a module with `add_arguments(parser)` and `main(args)`."""

import argparse
import sys
from collections.abc import Sequence

import fastreactor
from fastreactor.cli import bench, doctor, echo, run, send
from fastreactor.cli.options import CommandError, UsageError

COMMANDS = {"run": run, "echo": echo, "send": send, "bench": bench, "doctor": doctor}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fastreactor", description="Run, try and load TCP message servers.")
    parser.add_argument("--version", action="version", version=f"fastreactor {fastreactor.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 on success, 1 on failure, 2 for a wrong command line and 130 after an interrupt."""
    argv = sys.argv[1:] if argv is None else argv
    args = build_parser().parse_args(argv, argparse.Namespace(argv=argv))
    try:
        COMMANDS[args.command].main(args)
    except KeyboardInterrupt:
        return 130
    except (CommandError, OSError, fastreactor.FramingError) as error:
        print(
            f"fastreactor {args.command}: error: {getattr(error, 'strerror', None) or error}", file=sys.stderr
        )
        return 2 if isinstance(error, UsageError) else 1
    return 0
