import sys
from contextlib import suppress
from enum import Enum, IntEnum, IntFlag, StrEnum

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastreactor.cluster.batches import flatten_name, pack, to_json, unpack
from fastreactor.cluster.carriage import Losses, Outbox

Number = IntEnum("Number", "ONE TWO")
Word = StrEnum("Word", "lobby")
Flags = IntFlag("Flags", "A B")
Shape = Enum("Shape", {"POINT": (0, b"")})

simple = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
members = st.sampled_from(
    [Number.TWO, Word.lobby, Flags.A | Flags.B, Shape.POINT, bytearray(b"x"), "\udcff\n"]
)
values = st.recursive(
    simple | members,
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.integers() | st.text(), inner)
    ),
    max_leaves=5,
)
names = st.recursive(
    st.text() | st.integers() | st.binary(), lambda inner: st.tuples(inner, inner), max_leaves=3
)
messages = st.lists(
    st.tuples(st.none() | names, values, st.dictionaries(st.text(), values, max_size=2), st.binary()),
    max_size=4,
)


def batches_of(messages):
    outbox = Outbox(1 << 30, Losses(), lambda: None)
    for name, id, fields, body in messages:
        outbox.put(name, body, id, fields)
    return [pack(batch) for batch in outbox.take()]


@given(messages)
def test_messages_come_back_with_their_types(sent):
    assert repr([message for batch in batches_of(sent) for message in unpack(batch)]) == repr(sent)


@given(st.data())
def test_damaged_batch_is_read_or_refused(data):
    [batch] = batches_of([(("a", b"b"), Number.ONE, {"x": [1.5, {2: None}]}, b"body")] * 2)
    at = data.draw(st.integers(0, len(batch) - 1))
    with pytest.raises(ValueError, match="not a batch"):
        unpack(batch[:at])
    with suppress(ValueError):
        assert len(unpack(batch[:at] + data.draw(st.binary(max_size=2)) + batch[at + 1 :])) == 2


@pytest.mark.parametrize(
    "batch",
    [b"[" * 100_000 + b"\n", b"1\n", b'[[["list"],1,null,0]]\n', b'[["a",1,null,-1],["a",1,null,1]]\n'],
    ids=["deep", "no list", "unhashable name", "negative size"],
)
def test_malformed_batch_is_refused(batch):
    with pytest.raises(ValueError, match="not a batch"):
        unpack(batch)


@pytest.mark.parametrize("module, name", [("this", "Kind"), ("builtins", "print"), (__name__, "Number")])
def test_unknown_enum_arrives_as_its_value_and_nothing_is_imported_or_called(module, name, capsys):
    [(_, id, _, _)] = unpack(to_json([["a", ["enum", module, name, 9], None, 0]]).encode() + b"\n")
    assert (type(id), id, capsys.readouterr().out) == (int, 9, "")
    assert "this" not in sys.modules


def test_equal_names_have_one_spelling_and_others_do_not():
    def spelling(name):
        return to_json(flatten_name(name))

    assert spelling((Number.ONE, Word.lobby, True)) == spelling((1, "lobby", 1))
    assert len(set(map(spelling, [1, "1", b"1", (1,), "null", None]))) == 6


def test_value_that_cannot_travel_is_refused_where_it_is_sent():
    with pytest.raises(TypeError, match="cannot be sent to another process"):
        batches_of([("room", 1, {"when": object()}, b"")])
