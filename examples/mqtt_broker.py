"""A small MQTT 3.1.1 broker. It delivers at QoS 0, and has no passwords, wills or retained messages.

mosquitto_sub -h 127.0.0.1 -t 'sensors/+/temperature'
mosquitto_pub -h 127.0.0.1 -t sensors/attic/temperature -m 21.5
"""

from collections.abc import Iterator

from fastreactor import CloseReason, Connection, Server
from fastreactor.framing import MQTT, Message

CONNECT, CONNACK, PUBLISH, PUBACK = 1, 2, 3, 4
SUBSCRIBE, SUBACK, UNSUBSCRIBE, UNSUBACK, PINGREQ, PINGRESP, DISCONNECT = range(8, 15)

server = Server(MQTT)
subscriptions: dict[Connection, set[bytes]] = {}  # the topic filters of each connected client


def take_string(data: bytes, at: int = 0) -> tuple[bytes, int]:
    end = at + 2 + int.from_bytes(data[at : at + 2])
    return data[at + 2 : end], end


def topic_filters(body: bytes, padding: int) -> Iterator[bytes]:
    at = 2  # after the packet's identifier
    while at < len(body):
        topic_filter, at = take_string(body, at)
        at += padding
        yield topic_filter


def matches(topic_filter: bytes, topic: bytes) -> bool:
    wanted, levels = topic_filter.split(b"/"), topic.split(b"/")
    if wanted[-1] == b"#":
        wanted, levels = wanted[:-1], levels[: len(wanted) - 1]
    return len(wanted) == len(levels) and all(a in (b"+", b) for a, b in zip(wanted, levels, strict=True))


@server.on(CONNECT)
def connect(conn: Connection, message: Message) -> None:
    if not message.body.startswith(b"\0\4MQTT\4"):
        conn.send(b"\0\1", CONNACK)  # unacceptable protocol version
        conn.close()
        return
    keep_alive = int.from_bytes(message.body[8:10])
    conn.idle_timeout = 1.5 * keep_alive or None
    subscriptions[conn] = set()
    conn.send(b"\0\0", CONNACK)


@server.on(SUBSCRIBE)
def subscribe(conn: Connection, message: Message) -> None:
    wanted = list(topic_filters(message.body, padding=1))
    subscriptions[conn].update(wanted)
    conn.send(message.body[:2] + bytes(len(wanted)), SUBACK)


@server.on(UNSUBSCRIBE)
def unsubscribe(conn: Connection, message: Message) -> None:
    subscriptions[conn].difference_update(topic_filters(message.body, padding=0))
    conn.send(message.body[:2], UNSUBACK)


@server.on(PUBLISH)
def publish(conn: Connection, message: Message) -> None:
    body, qos = message.body, message["flags"] >> 1 & 3
    if qos > 1 or conn not in subscriptions:
        conn.close()
        return
    topic, end = take_string(body)
    if qos:
        conn.send(body[end : end + 2], PUBACK)
        body = body[:end] + body[end + 2 :]
    for client, filters in subscriptions.items():
        if any(matches(topic_filter, topic) for topic_filter in filters):
            client.send(body, PUBLISH)


@server.on(PINGREQ)
def ping(conn: Connection, message: Message) -> None:
    conn.send(b"", PINGRESP)


@server.on(DISCONNECT)
def disconnect(conn: Connection, message: Message) -> None:
    conn.close()


@server.on_close
def forget(conn: Connection, reason: CloseReason) -> None:
    subscriptions.pop(conn, None)


if __name__ == "__main__":
    server.listen(1883)
    server.run()
