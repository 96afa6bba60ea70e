import subprocess

import pytest
from example_apps import load_example
from outside_clients import client_program, output_of

from fastreactor.testing import running, wait_until


def test_mosquitto_sub_gets_what_mosquitto_pub_sends_to_its_topics():
    subscribe = client_program("mosquitto_sub", "mosquitto-clients")
    publish = client_program("mosquitto_pub", "mosquitto-clients")
    example, long = load_example("mqtt_broker"), "x" * 20_000
    with running(example.server) as broker:
        options = ["-h", broker.address[0], "-p", str(broker.address[1]), "-V", "mqttv311"]
        command = [subscribe, *options, "-t", "home/+/heat", "-t", "logs/#", "-v", "-C", "2", "-W", "20"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as subscriber:
            wait_until(lambda: any(list(example.subscriptions.values())))
            output_of(publish, *options, "-t", "home/attic/light", "-m", "on")
            output_of(publish, *options, "-t", "home/attic/heat", "-m", "21.5", "-q", 1)
            output_of(publish, *options, "-t", "logs/a/b", "-m", long)
            assert subscriber.communicate()[0].splitlines() == ["home/attic/heat 21.5", f"logs/a/b {long}"]
        wait_until(lambda: not example.subscriptions)


def test_a_client_can_ping_and_unsubscribe():
    mqtt = load_example("mqtt_broker")
    with running(mqtt.server) as broker:
        client = broker.connect()
        assert client.request(b"\0\4MQTT\4\2\0\0\0\0", id=mqtt.CONNECT, expect=mqtt.CONNACK).body == b"\0\0"
        client.request(b"\0\1\0\1a\0", id=mqtt.SUBSCRIBE, flags=2, expect=mqtt.SUBACK)
        assert client.request(b"\0\1ahi", id=mqtt.PUBLISH).body == b"\0\1ahi"
        client.request(b"\0\2\0\1a", id=mqtt.UNSUBSCRIBE, flags=2, expect=mqtt.UNSUBACK)
        client.send(b"\0\1aunheard", id=mqtt.PUBLISH)
        client.send(b"", id=mqtt.PINGREQ)
        assert client.receive().id == mqtt.PINGRESP


@pytest.mark.parametrize(
    ("topic_filter", "hit", "miss"),
    [(b"a/#", b"a", b"b/a"), (b"a/+", b"a/", b"a"), (b"a/b", b"a/b", b"a/b/c")],
)
def test_wildcards_match_whole_levels(topic_filter, hit, miss):
    matches = load_example("mqtt_broker").matches
    assert matches(topic_filter, hit) and not matches(topic_filter, miss)
