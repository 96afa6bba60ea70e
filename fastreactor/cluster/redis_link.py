"""Where Redis is and what is said to it. No error or record from here shows the URL's password."""

import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from fastreactor._core.reporting import describe, escape
from fastreactor.cluster.batches import to_json

SOCKET_SECONDS = 5.0
RETRY_SECONDS = 0.2

# Pub/sub alone would lose what is published between a join and its SUBSCRIBE, or while a subscriber
# reconnects. So each batch also stays for this long in a stream that has its channel's name.
KEPT_MS = 3000

# Stamps each batch with Redis's clock, in microseconds. If Redis refuses writes, publishing still goes on.
PUBLISH = f"""
local now = redis.call('TIME')
local stamp = now[1] .. string.format('%06d', now[2])
local oldest = string.format('%.0f', now[1] * 1000 + math.floor(now[2] / 1000) - {KEPT_MS})
for index, channel in ipairs(KEYS) do
    local parcel = stamp .. ' ' .. ARGV[index]
    redis.pcall('XADD', channel, 'MINID', oldest, '*', 'parcel', parcel)
    redis.pcall('PEXPIRE', channel, {KEPT_MS})
    redis.call('PUBLISH', channel, parcel)
end
"""

LABEL = struct.Struct(">8sQQI")
STAMP = re.compile(rb"(\d{1,20}) ")


class Parcel(NamedTuple):
    """A batch for one group."""

    stamp: int
    sender: bytes
    serial: int
    """Rises with each of the sender's parcels, and so shows duplicates."""
    first: int
    """How many messages the sender had sent to this group before, which shows gaps. It may restart at 0."""
    size: int
    batch: bytes
    channel: bytes


def open_parcel(data: bytes, channel: bytes) -> Parcel:
    """Raises ValueError for anything else."""
    stamp = STAMP.match(data)
    if stamp is None or len(data) < stamp.end() + LABEL.size:
        raise ValueError("not a parcel of group messages")
    sender, serial, first, size = LABEL.unpack_from(data, stamp.end())
    return Parcel(int(stamp[1]), sender, serial, first, size, data[stamp.end() + LABEL.size :], channel)


class RedisLink:
    def __init__(self, url: str) -> None:
        try:
            import redis
        except ModuleNotFoundError as error:
            advice = "a Redis backplane needs redis-py: pip install 'fastreactor[redis]'"
            raise ModuleNotFoundError(advice, name=error.name) from error
        self.errors = (redis.RedisError, OSError, ValueError)
        try:
            options = self._parse(url)
            self.prefix = f"{options.pop('prefix', 'fastreactor')}:{options.get('db', 0)}:".encode()
            # Bare connections, since the client's own reconnecting would hide that anything was missed.
            self.connection: Callable[[], Any] = redis.ConnectionPool(**options).make_connection
            self.connection()
        except (TypeError, ValueError, redis.RedisError):
            # The cause would quote the URL, or whichever piece of a password was taken for a port.
            raise ValueError(
                "the backplane's URL must be like redis://[user:password@]host[:port][/db], rediss://... or "
                "unix:///path, with only options that redis-py knows, and a percent-encoded password"
            ) from None
        self._password = options.get("password")
        self.place = describe(
            options.get("path") or (options.get("host", "localhost"), options.get("port", 6379))
        )

    @staticmethod
    def _parse(url: str) -> dict[str, Any]:
        from redis.connection import parse_url

        url = re.sub(r"^valkey(?=s?://)", "redis", str.strip(url), flags=re.IGNORECASE)
        parts = urlsplit(url)
        if parts.scheme != "unix" and "@" in url and "@" not in parts.netloc:
            raise ValueError  # an unescaped / ? or # has cut the password in two
        defaults = {"socket_timeout": SOCKET_SECONDS, "socket_connect_timeout": SOCKET_SECONDS}
        given: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
        return defaults | given | {"protocol": 2, "decode_responses": False, "health_check_interval": 0}

    def channel(self, flat_name: object) -> bytes:
        return self.prefix + to_json(flat_name).encode()

    def explain(self, error: BaseException) -> str:
        """Redis quotes the arguments of a command that it does not know, AUTH included."""
        text = str(error).replace(self._password, "***") if self._password else str(error)
        return escape(text or type(error).__name__)


def ask(connection: Any, *command: object) -> Any:
    """Connects if need be."""
    connection.send_command(*command)
    return connection.read_response()
