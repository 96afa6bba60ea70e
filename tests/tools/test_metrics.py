import socket
from dataclasses import fields

import pytest
from prometheus_client import CollectorRegistry

import fastreactor
from fastreactor.metrics import StatsCollector, serve_metrics
from fastreactor.testing import running, wait_until


def test_every_figure_in_stats_is_exported_once():
    names = [field.name for field in fields(fastreactor.Stats) if field.name != "closed"]
    stats = fastreactor.Stats(**{name: number for number, name in enumerate(names, 1)})
    values = [sample.value for metric in StatsCollector(lambda: stats).collect() for sample in metric.samples]
    assert sorted(filter(None, values)) == list(range(1, len(names) + 1))


def test_metrics_follow_a_live_server():
    server, registry = fastreactor.Server(), CollectorRegistry()
    server.on(1)(lambda conn, message: conn.reply(message, b"pong"))
    registry.register(StatsCollector(server.stats, prefix="game"))
    registry.register(StatsCollector(fastreactor.Server().stats, prefix="admin"))
    value = registry.get_sample_value
    with running(server) as app:
        app.connect().request(b"ping!", id=1)
        assert (value("game_connections"), value("admin_connections")) == (1, 0)
        assert wait_until(lambda: value("game_sent_bytes_total")) == 8
        assert value("game_received_bytes_total") == 9
        app.connect().send(b"", id=2)
        assert wait_until(lambda: value("game_connections_closed_total", {"reason": "unknown_id"})) == 1


def test_port_in_use_leaves_nothing_registered():
    registry = CollectorRegistry()
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError):
        serve_metrics(fastreactor.Stats, taken.getsockname()[1], registry=registry)
    assert not list(registry.collect())


def test_shutdown_frees_the_names_and_the_port():
    registry, port = CollectorRegistry(), 0
    for _ in range(2):
        endpoint = serve_metrics(fastreactor.Stats, port, registry=registry)
        port = endpoint.server_port
        assert registry.get_sample_value("fastreactor_connections") == 0
        endpoint.shutdown()
        endpoint.shutdown()
        assert not list(registry.collect())


def test_passing_the_server_itself_is_explained():
    with pytest.raises(TypeError, match=r"server\.stats"):
        StatsCollector(fastreactor.Server())
