"""A server's `Stats` as Prometheus metrics. Needs the `metrics` extra."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from wsgiref.simple_server import WSGIServer

from fastreactor.stats import Stats

try:
    from prometheus_client import REGISTRY, CollectorRegistry, Metric, start_http_server
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
    from prometheus_client.registry import Collector
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "metrics need prometheus-client: pip install 'fastreactor[metrics]'", name=error.name
    ) from error

__all__ = ["StatsCollector", "serve_metrics"]

# Field of Stats: metric name, and help text.
COUNTERS = {
    "opened": ("connections_opened", "Connections opened."),
    "refused": ("connections_refused", "Connections turned away before on_connect."),
    "messages_in": ("received_messages", "Messages received."),
    "messages_out": ("sent_messages", "Messages sent."),
    "bytes_in": ("received_bytes", "Bytes received."),
    "bytes_out": ("sent_bytes", "Bytes sent."),
    "backplane_lost": ("backplane_lost_messages", "Group messages not passed to other processes."),
}
GAUGES = {
    "connections": ("connections", "Open connections, links included."),
    "queue_depth": ("queue_depth", "Connections waiting for a thread to run their handlers."),
    "queue_bytes": ("queue_bytes", "Input waiting for handlers."),
    "partial_bytes": ("partial_frame_bytes", "Memory held by incomplete frames."),
    "output_bytes": ("output_bytes", "Memory held by unsent output."),
    "loop_lag": ("loop_lag_seconds", "The longest turn of any loop in the last few seconds."),
}


class StatsCollector(Collector):
    """Calls `stats`, such as `server.stats`, once for each scrape. Metric names start with `prefix`."""

    def __init__(self, stats: Callable[[], Stats], *, prefix: str = "fastreactor") -> None:
        if not callable(stats):
            raise TypeError(f"stats must be a function such as server.stats, not {stats!r}")
        self._stats = stats
        self._prefix = prefix

    def describe(self) -> Iterator[Metric]:
        return self._metrics(Stats())  # Registering must not need a running server.

    def collect(self) -> Iterator[Metric]:
        return self._metrics(self._stats())

    def _metrics(self, stats: Stats) -> Iterator[Metric]:
        for family, table in (CounterMetricFamily, COUNTERS), (GaugeMetricFamily, GAUGES):
            for field, (name, meaning) in table.items():
                yield family(f"{self._prefix}_{name}", meaning, value=getattr(stats, field))
        closed = CounterMetricFamily(
            f"{self._prefix}_connections_closed", "Connections closed.", labels=["reason"]
        )
        for reason, count in stats.closed.items():
            closed.add_metric([str(reason)], count)
        yield closed


def serve_metrics(
    stats: Callable[[], Stats], port: int, host: str = "127.0.0.1", *, registry: CollectorRegistry = REGISTRY
) -> WSGIServer:
    """Add `stats` to `registry`, and serve all its metrics from a background thread.

    The result's `shutdown()` undoes both, and frees the port.
    """
    collector = StatsCollector(stats)
    with ExitStack() as undo:
        registry.register(collector)
        undo.callback(registry.unregister, collector)
        endpoint = start_http_server(port, host, registry)[0]
        undo.callback(endpoint.server_close)
        undo.callback(endpoint.shutdown)
        endpoint.shutdown = undo.pop_all().close  # type: ignore[method-assign]
    return endpoint
