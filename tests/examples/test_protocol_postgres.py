import os

import pytest
from example_apps import load_example
from outside_clients import client_program, output_of

from fastreactor.testing import running


@pytest.mark.parametrize("sslmode", ["prefer", "disable"])
def test_psql_starts_a_session_and_gets_its_rows(sslmode):
    psql = client_program("psql", "postgresql-client")
    queries = ["select 1", f"select '{'x' * 100_000}';"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    with running(load_example("postgres_responder").server) as responder:
        host, port = responder.address
        target = f"host={host} port={port} user=test sslmode={sslmode}"
        rows = output_of(psql, "-XAtw", target, "-c", queries[0], "-f-", input=queries[1], env=environment)
    assert rows.splitlines() == queries
