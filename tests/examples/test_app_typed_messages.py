import pytest
from example_apps import load_example

from fastreactor.testing import running

msgpack = pytest.importorskip("msgspec").msgpack
QUOTE, ERROR = 1, 255


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (msgpack.encode({"item": "nut", "quantity": 0}), b"$.quantity"),
        (msgpack.encode({"quantity": 1}), b"`item`"),
        (b"\x81\xa4item\xa1\xff", b"UTF-8"),
        (b"", b"truncated"),
    ],
)
def test_bad_body_is_explained_and_the_next_one_is_served(body, cause):
    with running(load_example("typed_messages").server) as app:
        client = app.connect()
        assert cause in client.request(body, id=QUOTE, expect=ERROR).body
        answer = client.request(msgpack.encode({"item": "bolt", "quantity": 3}), id=QUOTE)
        assert msgpack.decode(answer.body) == {"cents": 36}
