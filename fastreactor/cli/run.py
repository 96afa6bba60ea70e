"""Run the Server that a module defines, until Ctrl-C or SIGTERM."""

import argparse
import logging
import os
from collections.abc import Callable, Sequence

from fastreactor import Server, Stats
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
        "--workers", type=options.count, metavar="N", help="run N processes that share the ports and groups"
    )
    parser.add_argument(
        "--backplane",
        default=os.environ.get("FASTREACTOR_BACKPLANE"),
        metavar="URL",
        help="share groups with other machines through redis://... (default: $FASTREACTOR_BACKPLANE)",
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
    serve(lambda: load_server(args.app), args)


def load_server(target: str) -> Server:
    def refuse(self: Server) -> None:
        raise RuntimeError('run() was called during import; put it under `if __name__ == "__main__":`')

    # Such a call would never return, and every option of this command would be ignored.
    run = Server.run
    Server.run = refuse  # type: ignore[method-assign]
    try:
        server = options.load(target)
    finally:
        Server.run = run  # type: ignore[method-assign]
    if not isinstance(server, Server):
        raise UsageError(f"{target} is a {type(server).__name__}, not a fastreactor.Server")
    return server


def serve(make_server: Callable[[], Server], args: argparse.Namespace) -> None:
    """With `--workers`, this process supervises, and each worker comes here with the same command line."""
    from fastreactor.cluster.worker import Worker, worker_number

    worker = Worker.of_this_process()
    if args.workers and worker is None:
        return supervise(args)
    server = make_server()
    set_up_logging(args, f" worker {worker_number()}" if worker else "")
    add_listener(server, args)
    add_backplane(server, args.backplane)
    try:  # apart from run(), where a ValueError may be the app's own and need its traceback
        server._launcher.check_async_callbacks()
    except ValueError as error:
        raise CommandError(error) from None
    if worker is not None:
        return worker.run(server)
    start_metrics(server.stats, args)
    server.on_start(lambda: announce(server.addresses))
    server.run()


def supervise(args: argparse.Namespace) -> None:
    from fastreactor.cluster.supervisor import Supervisor, WorkerFailed

    set_up_logging(args, " supervisor")
    supervisor = Supervisor(args.argv, args.workers, announce)
    start_metrics(supervisor.stats, args)
    try:
        supervisor.run()
    except WorkerFailed as error:
        raise (UsageError if error.status == 2 else CommandError)(error) from None


def set_up_logging(args: argparse.Namespace, role: str) -> None:
    # This does nothing if the app has set up logging itself.
    logging.basicConfig(
        level=args.log_level.upper(), format=f"%(asctime)s %(levelname)s %(name)s{role}: %(message)s"
    )


def add_backplane(server: Server, url: str | None) -> None:
    from fastreactor.cluster import RedisBackplane

    try:
        server.backplane = RedisBackplane(url) if url else server.backplane
    except ModuleNotFoundError as error:
        raise CommandError(error) from None
    except ValueError as error:
        raise UsageError(error) from None


def add_listener(server: Server, args: argparse.Namespace) -> None:
    if args.port is not None or not server.listeners:
        server.listen(DEFAULT_PORT if args.port is None else args.port, args.host or DEFAULT_HOST)
    elif args.host is not None:
        raise UsageError(
            "the server has listeners of its own, which --host cannot move; add --port for one more"
        )


def start_metrics(stats: Callable[[], Stats], args: argparse.Namespace) -> None:
    host, port = args.metrics_host, args.metrics_port
    if port is None:
        return
    try:
        from fastreactor.metrics import serve_metrics
    except ModuleNotFoundError as error:
        raise CommandError(error) from None
    try:
        endpoint = serve_metrics(stats, port, host)
    except OSError as error:
        raise CommandError(f"cannot serve metrics on {describe((host, port))}: {error.strerror}") from None
    print(f"Metrics at http://{describe((host, endpoint.server_port))}/metrics", flush=True)


def announce(addresses: Sequence[object]) -> None:
    for address in addresses:
        print("Listening on", describe(address), flush=True)
