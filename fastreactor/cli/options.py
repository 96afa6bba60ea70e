"""Errors and options that several commands share."""

import argparse
import importlib
import os
import sys
import traceback
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastreactor import framing
from fastreactor.errors import FramingError
from fastreactor.limits import check_count, check_seconds

if TYPE_CHECKING:
    from ssl import SSLContext

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 9000


class CommandError(Exception):
    """A failure that one line explains."""


class UsageError(CommandError):
    """The command line asks for something that cannot be."""


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def address(text: str) -> tuple[str, int]:
    host, _, number = text.rpartition(":")
    if not number.isdecimal() or not 0 < int(number) <= 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT, such as {DEFAULT_HOST}:{DEFAULT_PORT}")
    return host.strip("[]") or DEFAULT_HOST, int(number)


def count(text: str) -> int:
    check_count("count", value := int(text.replace(",", "_")))
    return value


def seconds(text: str) -> float:
    check_seconds("seconds", value := float(text))
    return value


def integer(text: str) -> int:
    return int(text) if text.isdecimal() else int(text, 0)


def field(text: str) -> tuple[str, int | bytes]:
    name, _, value = text.partition("=")
    try:
        return name, bytes.fromhex(value[4:]) if value.startswith("hex:") else integer(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=NUMBER or NAME=hex:DIGITS") from None


def load(target: str) -> object:
    """Import MODULE:NAME, looking in the current folder first. MODULE may be written as a file's path."""
    location, _, name = target.rpartition(":")
    stem = Path(os.path.normpath(location.removesuffix(".py")))
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    is_elsewhere = stem.root or stem.parts[:1] == (os.pardir,)
    module_name = (
        make_importable(Path(os.path.abspath(f"{stem}.py"))) if is_elsewhere else ".".join(stem.parts)
    )
    if not name or not all(module_name.split(".")):
        raise UsageError(f"{target!r} is not MODULE:NAME, such as app:server for `server` in ./app.py")
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise UsageError(f"no module named {module_name!r} in {os.getcwd()} or installed") from None
        traceback.print_exc()  # The fault is in the user's code, and they need to see where.
        raise CommandError(f"importing {module_name!r} failed") from None
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise UsageError(f"module {module_name!r} has nothing named {name!r}") from None


def make_importable(file: Path) -> str:
    """Put the folder of `file`, or of the package that it is in, first on the path. Returns its name."""
    if not file.is_file():
        raise UsageError(f"there is no file {file}")
    top = file
    while top.parent.name and (top.parent / "__init__.py").is_file():
        top = top.parent
    sys.path.insert(0, str(top.parent))
    if top.stem in sys.modules and not is_loaded_from(sys.modules[top.stem], top):
        raise UsageError(f"Python's module {top.stem!r} hides {top}; rename yours")
    return ".".join(file.relative_to(top.parent).with_suffix("").parts)


def is_loaded_from(module: object, path: Path) -> bool:
    return Path(getattr(module, "__file__", None) or "").is_relative_to(path)


def named_framings() -> dict[str, framing.Framing]:
    presets = {
        name.lower(): value for name, value in vars(framing).items() if isinstance(value, framing.Framing)
    }
    return {**presets, "lines": framing.Lines()}


def add_framing(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(sorted(named_framings()))
    parser.add_argument(
        "--framing", default="tlv", help=f"{names}, or your own as MODULE:NAME (default: tlv)"
    )


def chosen_framing(args: argparse.Namespace) -> framing.Framing:
    names = named_framings()
    chosen = load(args.framing) if ":" in args.framing else names.get(args.framing.lower())
    if not isinstance(chosen, framing.Framing):
        raise UsageError(f"{args.framing!r} is not a framing; use {', '.join(sorted(names))} or MODULE:NAME")
    return chosen


def add_client_options(parser: argparse.ArgumentParser) -> None:
    """For a command that connects to a server and sends it messages."""
    parser.add_argument("address", type=address, metavar="HOST:PORT", help="the server")
    add_framing(parser)
    parser.add_argument("--id", type=integer, help="message id (default: 1, if the framing has ids)")
    parser.add_argument(
        "--field",
        type=field,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="another header field: a number, or hex:DIGITS for bytes; may be repeated",
    )
    parser.add_argument("--hex", action="store_true", help="bodies are written in hexadecimal")
    parser.add_argument(
        "--timeout", type=seconds, default=5.0, help="seconds to wait for the server (default: 5)"
    )
    parser.add_argument("--tls", action="store_true", help="use TLS, trusting the system's certificates")
    parser.add_argument("--cafile", metavar="FILE", help="use TLS, trusting the certificates in this file")


def chosen_header(args: argparse.Namespace, chosen: framing.Framing) -> dict[str, Any]:
    """The keywords for `encode`."""
    outgoing = chosen.send if isinstance(chosen, framing.Duplex) else chosen
    return {"id": 1 if args.id is None and outgoing.has_id else args.id, **dict(args.field)}


def body_bytes(text: str, args: argparse.Namespace) -> bytes:
    try:
        return bytes.fromhex(text) if args.hex else os.fsencode(text)
    except ValueError:
        raise UsageError(f"{text!r} is not pairs of hexadecimal digits") from None


def encode(chosen: framing.Framing, body: bytes, header: dict[str, Any]) -> bytes:
    try:
        return chosen.encode(body, **header)
    except (FramingError, TypeError) as error:
        raise UsageError(error) from None


def chosen_tls(args: argparse.Namespace) -> "SSLContext | None":
    if not args.tls and args.cafile is None:
        return None
    import ssl

    try:
        return ssl.create_default_context(cafile=args.cafile)
    except OSError as error:
        raise UsageError(f"cannot load certificates from {args.cafile}: {error.strerror}") from None
