"""Group messages as bytes. Knows no sockets, and nothing that it reads is ever imported or run.

A batch is one line of JSON, `[[name, id, fields, size], ...]`, and then the bodies end to end.
A value that JSON lacks is a list that starts with the name of its type.
"""

import json
import operator
import sys
from collections.abc import Sequence
from enum import Enum
from typing import Any, TypeAlias

# Name, id, fields and body.
GroupMessage: TypeAlias = tuple[Any, Any, Any, bytes]

NATIVE_TO_JSON = frozenset({type(None), bool, int, float, str})

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def flatten(value: Any) -> Any:
    """A copy that JSON can carry, and from which `restore` makes the value again."""
    if type(value) in NATIVE_TO_JSON:
        return value
    match value:
        case Enum():
            return ["enum", type(value).__module__, type(value).__qualname__, flatten(value.value)]
        case bytearray():
            return ["bytearray", value.hex()]
        case bytes() | memoryview():
            return ["bytes", value.hex()]
        case tuple():
            return ["tuple", *map(flatten, value)]
        case list():
            return ["list", *map(flatten, value)]
        case dict():
            return ["dict", *map(flatten, value.items())]
        case str() | float():
            return value
    if hasattr(value, "__index__"):
        return operator.index(value)
    raise TypeError(
        f"{value!r} cannot be sent to another process; a group message's id and fields may hold None, "
        "numbers, strings, bytes, enums, and tuples, lists and dicts of those"
    )


def flatten_name(name: Any) -> Any:
    """Equal names, such as 1 and an IntEnum's 1, are one group, and so get one spelling."""
    match name:
        case None | str():
            return name
        case int():
            return int(name)
        case tuple():
            return ["tuple", *map(flatten_name, name)]
    return flatten(bytes(name))


def restore(flat: Any) -> Any:
    if type(flat) in NATIVE_TO_JSON:
        return flat
    match flat:
        case ["bytes", str(digits)]:
            return bytes.fromhex(digits)
        case ["bytearray", str(digits)]:
            return bytearray.fromhex(digits)
        case ["tuple", *items]:
            return tuple(map(restore, items))
        case ["list", *items]:
            return list(map(restore, items))
        case ["dict", *items]:
            return dict(map(restore, items))
        case ["enum", str(module), str(name), value]:
            return enum_member(module, name, restore(value))
    raise ValueError("a value has no known type")


def enum_member(module: str, name: str, value: object) -> object:
    """The bare value if this process has no such member, as during an upgrade."""
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # getattr alone could trigger a lazy import
    try:
        return found(value) if isinstance(found, type) and issubclass(found, Enum) else value
    except ValueError:
        return value


def pack(messages: Sequence[GroupMessage]) -> bytes:
    """Takes messages whose name, id and fields are flattened, with None for no fields."""
    headings = to_json([(name, id, fields, len(body)) for name, id, fields, body in messages])
    return b"".join([headings.encode(), b"\n", *[message[3] for message in messages]])


def unpack(batch: bytes) -> list[GroupMessage]:
    """The messages, restored. Raises ValueError for anything but a batch."""
    messages: list[GroupMessage] = []
    try:
        start = batch.index(b"\n") + 1
        for name, id, fields, size in json.loads(batch[:start].decode()):
            if type(size) is not int or size < 0:
                raise ValueError("a size is not a count")
            if type(name) is not str:
                hash(name := restore(name))
            if type(id) is not int:
                id = restore(id)
            fields = {} if fields is None else {key: restore(value) for key, value in dict.items(fields)}
            messages.append((name, id, fields, batch[start : (start := start + size)]))
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"not a batch of group messages ({type(error).__name__})") from None
    if start != len(batch):
        raise ValueError("not a batch of group messages (its sizes do not add up)")
    return messages
