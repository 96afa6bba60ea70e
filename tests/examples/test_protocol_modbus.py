import re

import pytest
from example_apps import load_example
from outside_clients import client_module, client_program, output_of

from fastreactor.testing import running


@pytest.fixture
def device():
    with running(load_example("modbus_device").server) as device:
        yield device


def test_mbpoll_reads_back_what_it_wrote(device):
    host, port = device.address
    mbpoll = [client_program("mbpoll", "mbpoll"), "-p", port, "-a", 17, "-o", 10]
    output_of(*mbpoll, "-r", 5, host, 7, 8, 900)
    output_of(*mbpoll, "-r", 6, host, 80)
    polled = output_of(*mbpoll, "-r", 4, "-c", 4, "-1", host)
    assert re.findall(r"\[(\d+)\]:\s+(\d+)", polled) == [("4", "0"), ("5", "7"), ("6", "80"), ("7", "900")]


def test_pymodbus_gets_values_and_exception_codes(device):
    host, port = device.address
    with client_module("pymodbus.client").ModbusTcpClient(host, port=port, timeout=10) as client:
        assert not client.write_registers(877, list(range(123))).isError()
        assert client.read_holding_registers(875, count=125).registers == [0, 0, *range(123)]
        assert client.read_holding_registers(999, count=2).exception_code == 2
        assert client.write_register(1000, 1).exception_code == 2
        assert client.read_coils(0).exception_code == 1


@pytest.mark.parametrize(("function", "body"), [(3, b"\0"), (3, bytes(4)), (6, b"\0"), (16, b"\0\0\0\2\2ab")])
def test_a_malformed_request_is_an_illegal_value(device, function, body):
    answer = device.connect().request(body, id=function, expect=function | 0x80, transaction=9, unit=1)
    assert answer.body == b"\3"
