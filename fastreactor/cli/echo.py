"""Run a server that sends every message back."""

import argparse

from fastreactor import Connection, Message, Server
from fastreactor.cli import options, run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_framing(parser)
    run.add_serving_options(parser)


def main(args: argparse.Namespace) -> None:
    run.serve(lambda: make_server(args), args)


def make_server(args: argparse.Namespace) -> Server:
    server = Server(options.chosen_framing(args))

    @server.on_message
    def echo(conn: Connection, message: Message) -> None:
        conn.reply(message, message.body)

    return server
