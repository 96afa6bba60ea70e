"""Handlers that take and return validated objects, as MessagePack. Needs `pip install msgspec`."""

from typing import Annotated

import msgspec

import fastreactor

QUOTE, ERROR = 1, 255
PRICES = {"bolt": 12, "nut": 5}

server = fastreactor.Server()


class Order(msgspec.Struct):
    item: str
    quantity: Annotated[int, msgspec.Meta(gt=0, le=1_000_000)]


class Quote(msgspec.Struct):
    cents: int | None  # None for an item that is not sold.


def typed(id, request_type):
    """Like `server.on(id)`, for a function from a `request_type` to its answer."""
    decode = msgspec.msgpack.Decoder(request_type).decode

    def register(function):
        @server.on(id)
        def handler(conn, message):
            try:
                request = decode(message.body)
            except msgspec.DecodeError as error:
                conn.reply(message, str(error).encode(), id=ERROR)
            else:
                conn.reply(message, msgspec.msgpack.encode(function(conn, request)))

        return function

    return register


@typed(QUOTE, Order)
def quote(conn, order):
    price = PRICES.get(order.item)
    return Quote(None if price is None else price * order.quantity)


if __name__ == "__main__":
    server.listen(9000)
    server.run()
