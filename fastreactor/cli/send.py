"""Send messages to a server, and print what it sends back."""

import argparse
import sys
from contextlib import suppress

from fastreactor.cli import options
from fastreactor.cli.options import CommandError
from fastreactor.client import Client, ConnectionClosed, connect
from fastreactor.framing import Message


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_client_options(parser)
    parser.add_argument("bodies", nargs="+", metavar="BODY", help="one for each message; - is standard input")
    waiting = parser.add_mutually_exclusive_group()
    waiting.add_argument("--follow", action="store_true", help="keep printing until the server closes")
    waiting.add_argument("--no-reply", action="store_true", help="succeed without a reply")


def main(args: argparse.Namespace) -> None:
    framing = options.chosen_framing(args)
    header = options.chosen_header(args, framing)
    frames = [options.encode(framing, read_body(text, args), header) for text in args.bodies]
    with connect(
        *args.address, framing=framing, ssl=options.chosen_tls(args), timeout=args.timeout
    ) as client:
        client.write(b"".join(frames))
        if args.follow:
            client.timeout = None
        elif args.no_reply:
            client.write_eof()
        else:
            show(first_reply(client), args.hex)
            client.write_eof()  # Not sooner: some servers take it to mean that no reply is wanted.
        with suppress(TimeoutError):
            for message in client:
                show(message, args.hex)
        client.abort()  # The server has closed, or has had its time to.


def read_body(text: str, args: argparse.Namespace) -> bytes:
    if text == "-" and not args.hex:
        return sys.stdin.buffer.read()
    return options.body_bytes(sys.stdin.read() if text == "-" else text, args)


def first_reply(client: Client) -> Message:
    try:
        return client.receive()
    except ConnectionClosed as error:
        raise CommandError(
            f"{error} without a reply; check --id and --framing, and the server's log"
        ) from None
    except TimeoutError as error:
        client.abort()
        raise CommandError(f"{error}; if none is due, pass --no-reply") from None


def show(message: Message, as_hex: bool) -> None:
    body = message.body.hex(" ") if as_hex else repr(message.body)
    header = message.fields if message.id is None else {"id": message.id, **message.fields}
    print(*(f"{name}={value!r}" for name, value in header.items()), body, flush=True)
