"""The parts that a `Header` is described with. Each checks itself when it is made."""

import operator
import sys
from typing import Literal, SupportsIndex

from fastreactor.errors import FramingError

DEFAULT_MAX_FRAME = 16 * 1024 * 1024
_KEYWORDS = ("body", "exclude", "expect", "timeout")  # of send, Group.send and request


def whole_number(what: str, value: SupportsIndex, low: int, high: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}") from None
    if not low <= number <= high:
        shown = f"{number:,}" if number.bit_length() < 200 else "astronomical"
        raise FramingError(f"{what} is {shown}; it must be from {low:,} to {high:,}")
    return number


def byte_string(what: str, value: object) -> bytes:
    try:
        return memoryview(value).tobytes()  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{what} must be bytes, not {type(value).__name__}") from None


def frame_limit(max_frame: int) -> int:
    """A `max_frame` that the codecs can add to without overflow."""
    return min(whole_number("max_frame", max_frame, 1, 2**64), sys.maxsize // 4)


def one_of(what: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise FramingError(f"{what} is {value!r}; it must be one of {', '.join(map(repr, choices))}")


def field_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a field's name must be a str, not {type(name).__name__}")
    if not name:
        raise FramingError("a field's name cannot be empty")
    if name in _KEYWORDS:
        raise FramingError(f"a field cannot be named {name!r}, which is an argument of send() or request()")
    return sys.intern(str(name))


def as_call(name: str, *arguments: object, **options: tuple[object, object]) -> str:
    """The source text of a call. Each option is a (value, default) pair, and shows only if they differ."""
    shown = [f"{key}={value!r}" for key, (value, default) in options.items() if value != default]
    return f"{name}({', '.join([*map(repr, arguments), *shown])})"


class Int:
    """A number of 1 to 8 bytes. The one named "id" routes the message; `echo` copies it into replies."""

    def __init__(
        self,
        name: str,
        size: int,
        *,
        signed: bool = False,
        default: int | None = None,
        echo: bool = False,
        byteorder: Literal["big", "little"] | None = None,
    ) -> None:
        self.name = field_name(name)
        self.size = whole_number(f"the size of {name!r}", size, 1, 8)
        one_of("byteorder", byteorder, "big", "little", None)
        self.signed, self.default, self.echo, self.byteorder = bool(signed), default, bool(echo), byteorder
        if default is not None:
            low = -(256**self.size // 2) if signed else 0
            whole_number(f"the default of {name!r}", default, low, low + 256**self.size - 1)

    def __repr__(self) -> str:
        return as_call(
            "Int",
            self.name,
            self.size,
            signed=(self.signed, False),
            default=(self.default, None),
            echo=(self.echo, False),
            byteorder=(self.byteorder, None),
        )


class Bytes:
    """Exactly `size` opaque bytes."""

    def __init__(self, name: str, size: int, *, default: bytes | None = None, echo: bool = False) -> None:
        self.name = field_name(name)
        self.size = whole_number(f"the size of {name!r}", size, 1, 256)
        self.default = None if default is None else byte_string(f"the default of {name!r}", default)
        self.echo = bool(echo)
        if self.default is not None and len(self.default) != size:
            raise FramingError(f"the default of {name!r} is {len(self.default)} bytes; it must be {size}")

    def __repr__(self) -> str:
        return as_call("Bytes", self.name, self.size, default=(self.default, None), echo=(self.echo, False))


class Constant:
    """Bytes that every frame has at this place, such as a magic number."""

    def __init__(self, value: bytes) -> None:
        self.value = byte_string("a Constant", value)
        self.size = len(self.value)
        if not self.value:
            raise FramingError("a Constant cannot be empty")

    def __repr__(self) -> str:
        return as_call("Constant", self.value)


class Length:
    """How long the frame is: the span that `counts` names is this value plus `adjust`.

    `size` is 1 to 8 bytes (decimal digits with `ascii`), "varint" (LEB128), or "digits": as many decimal
    digits as it takes, ended by the Constant that follows. Inside `Bits`, give `bits` instead.
    """

    def __init__(
        self,
        size: int | Literal["varint", "digits"] | None = None,
        *,
        counts: Literal["body", "after_length", "from_length", "frame"] = "body",
        ascii: bool = False,
        adjust: int = 0,
        byteorder: Literal["big", "little"] | None = None,
        bits: int | None = None,
    ) -> None:
        if (size is None) == (bits is None):
            raise TypeError("a Length takes a size or, inside Bits, a number of bits")
        if isinstance(size, str):
            one_of("a Length's size, if not a number,", size, "varint", "digits")
        elif size is not None:
            size = whole_number("the size of a Length", size, 1, 8)
        if ascii and not isinstance(size, int):
            raise FramingError('ascii=True needs a size in bytes; for any number of digits use "digits"')
        one_of("counts", counts, "body", "after_length", "from_length", "frame")
        one_of("byteorder", byteorder, "big", "little", None)
        self.size, self.counts, self.ascii, self.byteorder = size, counts, bool(ascii), byteorder
        self.adjust = whole_number("adjust", adjust, -(2**31), 2**31)
        self.bits = None if bits is None else whole_number("the bits of a Length", bits, 1, 64)

    def __repr__(self) -> str:
        return as_call(
            "Length",
            *([] if self.size is None else [self.size]),
            bits=(self.bits, None),
            counts=(self.counts, "body"),
            ascii=(self.ascii, False),
            adjust=(self.adjust, 0),
            byteorder=(self.byteorder, None),
        )


class Bits:
    """Unsigned fields that share 1 to 8 bytes, as `name=width`, the most significant first.

    All but "id" default to 0. `echo` names those that replies copy. One may be a `Length(bits=...)`.
    """

    def __init__(self, /, *, echo: tuple[str, ...] = (), **widths: int | Length) -> None:
        if not isinstance(echo, tuple | list) or not set(echo) <= set(widths):
            raise FramingError(f"echo is {echo!r}; it must be a tuple of names from {tuple(widths)}")
        self.echo = tuple(echo)
        self.parts = {field_name(name): part for name, part in widths.items()}
        self.widths = {name: self._width(name, part) for name, part in self.parts.items()}
        total = sum(self.widths.values())
        if total % 8 or not 8 <= total <= 64:
            raise FramingError(f"these Bits add up to {total}; they must fill 1 to 8 whole bytes")
        self.size = total // 8

    @staticmethod
    def _width(name: str, part: int | Length) -> int:
        if not isinstance(part, Length):
            return whole_number(f"the width of {name!r}", part, 1, 64)
        if part.bits is None or part.byteorder is not None:
            raise FramingError(f"inside Bits, {name!r} must be Length(bits=...), with no size or byteorder")
        return part.bits

    def __repr__(self) -> str:
        return as_call("Bits", **{name: (part, 0) for name, part in self.parts.items()}, echo=(self.echo, ()))


Field = Int | Bytes | Constant | Length | Bits
