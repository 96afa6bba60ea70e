"""Run the Server that a module defines, until Ctrl-C or SIGTERM."""

import argparse
import logging

from fastreactor import Server
from fastreactor._core.reporting import describe
from fastreactor.cli import options
from fastreactor.cli.options import DEFAULT_HOST, DEFAULT_PORT, CommandError, UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("app", metavar="MODULE:NAME", help="such as app:server for `server` in ./app.py")
    add_serving_options(parser)


def add_serving_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host", help=f"address to listen on; 0.0.0.0 is every one (default: {DEFAULT_HOST})"
    )
    parser.add_argument(
        "--port",
        type=options.port,
        help=f"port to listen on; 0 is any free one (default: {DEFAULT_PORT}, unless the server has its own)",
    )
    parser.add_argument(
        "--metrics-port", type=options.port, metavar="PORT", help="serve Prometheus metrics here"
    )
    parser.add_argument(
        "--metrics-host", default=DEFAULT_HOST, metavar="HOST", help="address for them (default: %(default)s)"
    )
    parser.add_argument(
        "--log-level", choices=["debug", "info", "warning", "error"], default="info", help="default: info"
    )


def main(args: argparse.Namespace) -> None:
    serve(load_server(args.app), args)


def load_server(target: str) -> Server:
    server = options.load(target)
    if not isinstance(server, Server):
        raise UsageError(f"{target} is a {type(server).__name__}, not a fastreactor.Server")
    return server


def serve(server: Server, args: argparse.Namespace) -> None:
    # This does nothing if the app has set up logging itself.
    logging.basicConfig(
        level=args.log_level.upper(), format="%(asctime)s %(levelname)s %(name)s: %(message)s"
    )
    add_listener(server, args)
    if args.metrics_port is not None:
        start_metrics(server, args.metrics_host, args.metrics_port)
    server.on_start(lambda: announce(server))
    server.run()


def add_listener(server: Server, args: argparse.Namespace) -> None:
    if args.port is not None or not server.listeners:
        server.listen(DEFAULT_PORT if args.port is None else args.port, args.host or DEFAULT_HOST)
    elif args.host is not None:
        raise UsageError(
            "the server has listeners of its own, which --host cannot move; add --port for one more"
        )


def start_metrics(server: Server, host: str, port: int) -> None:
    try:
        from fastreactor.metrics import serve_metrics
    except ModuleNotFoundError as error:
        raise CommandError(error) from None
    try:
        endpoint = serve_metrics(server.stats, port, host)
    except OSError as error:
        raise CommandError(f"cannot serve metrics on {describe((host, port))}: {error.strerror}") from None
    print(f"Metrics at http://{describe((host, endpoint.server_port))}/metrics", flush=True)


def announce(server: Server) -> None:
    for address in server.addresses:
        print("Listening on", describe(address), flush=True)
