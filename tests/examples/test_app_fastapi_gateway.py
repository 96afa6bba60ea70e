import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest
from example_apps import load_example

import fastreactor
from fastreactor.testing import wait_until

uvicorn = pytest.importorskip("uvicorn")
pytest.importorskip("fastapi")


def test_devices_and_http_share_state_and_stop_together():
    gateway = load_example("fastapi_gateway")
    gateway.server.listen(0)
    web = uvicorn.Server(uvicorn.Config(gateway.app, loop="asyncio", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        serving = pool.submit(web.run, [listener])
        try:
            wait_until(lambda: web.started)
            with (
                fastreactor.connect(*gateway.server.addresses[0], timeout=10) as device,
                closing(HTTPConnection(*listener.getsockname(), timeout=10)) as http,
            ):
                assert device.request(b"boiler=71.5", id=gateway.READING).body == b"ok"
                http.request("GET", "/readings")
                assert json.load(http.getresponse()) == {"boiler": "71.5"}
                http.request("POST", "/commands?text=reboot")
                assert http.getresponse().status == 202
                web.should_exit = True
                assert [(message.id, message.body) for message in device] == [(gateway.COMMAND, b"reboot")]
        finally:
            web.should_exit = True
        serving.result(10)


def test_port_in_use_fails_the_start_of_the_app():
    gateway = load_example("fastapi_gateway")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        gateway.server.listen(port)
        with pytest.raises(OSError, match=str(port)):
            asyncio.run(gateway.lifespan(gateway.app).__aenter__())
