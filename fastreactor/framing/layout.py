"""Turns a header's description into the offsets and masks that the codec runs on."""

from typing import NamedTuple

from fastreactor.errors import FramingError
from fastreactor.framing.fields import (
    Bits,
    Bytes,
    Constant,
    Field,
    Int,
    Length,
    byte_string,
    frame_limit,
    one_of,
    whole_number,
)
from fastreactor.framing.header_codec import MAX_FIELDS, MAX_HEADER

ABSENT, BINARY, ASCII, VARINT, DIGITS = range(5)
_WIDEST = {VARINT: 10, DIGITS: 18}


class Slot(NamedTuple):
    """Mirrors the struct in slots.pxd."""

    offset: int = 0
    size: int = 0
    window: int = 0
    low_bit: int = 0
    mask: int = 0
    big_endian: bool = False
    is_signed: bool = False
    opaque: bool = False


class Layout:
    """Where everything is. Offsets count a variable-width length as no bytes."""

    def __init__(
        self, fields: tuple[Field, ...], byteorder: str, trailer: bytes, max_frame: int, *, fixed: bool
    ) -> None:
        one_of("byteorder", byteorder, "big", "little")
        self.fields, self.byteorder, self.fixed = fields, byteorder, fixed
        self.trailer = byte_string("the trailer", trailer)
        self.max_frame = frame_limit(max_frame)
        self.blank = self.constant_mask = self.echo_mask = b""  # `blank` holds constants and defaults
        self.slots: dict[str, Slot] = {}
        self.required: set[str] = set()
        self.echoed: set[str] = set()
        self.length_field: Length | None = None
        self.length = Slot()
        self.notation, self.max_length = ABSENT, 0
        self.uncounted, self.counts_itself = self.max_frame, False  # a frame's size less its length's value
        for field in fields:
            self._place(field)
        self._settle_length()
        self._check_possible()

    def checked(self, name: str, value: object) -> int | bytes:
        """`value` as its slot stores it, or an error that says why it does not fit."""
        slot = self.slots[name]
        if slot.opaque:
            value = byte_string(name, value)
            if len(value) != slot.size:
                raise FramingError(f"{name} is {len(value):,} bytes; it must be {slot.size}")
            return value
        low = -(slot.mask + 1) // 2 if slot.is_signed else 0
        return whole_number(name, value, low, low + slot.mask) & slot.mask  # type: ignore[arg-type]

    @property
    def id_mask(self) -> bytes:
        empty = bytes(len(self.blank))
        return with_value(empty, self.slots["id"]) if "id" in self.slots else empty

    def _place(self, field: Field) -> None:
        if isinstance(field, Constant):
            self.blank += field.value
            self.constant_mask += b"\xff" * field.size
            self.echo_mask += bytes(field.size)
        elif isinstance(field, Bytes):
            slot = self._reserve(field.size, None)._replace(opaque=True)
            self._name(field.name, slot, field.default, field.echo)
        elif isinstance(field, Int):
            slot = self._reserve(field.size, field.byteorder)._replace(is_signed=field.signed)
            self._name(field.name, slot, field.default, field.echo)
        elif isinstance(field, Bits):
            self._place_bits(field)
        elif not isinstance(field, Length):
            raise TypeError(f"a header is made of Int, Bytes, Bits, Constant and Length, not {field!r}")
        elif field.bits is not None:
            raise FramingError(f"{field!r} belongs inside Bits; on its own a Length takes a size in bytes")
        else:
            size = field.size if isinstance(field.size, int) else 0
            self._set_length(field, self._reserve(size, field.byteorder))

    def _place_bits(self, field: Bits) -> None:
        whole = self._reserve(field.size, None)
        low_bit = whole.low_bit + field.size * 8
        for name, width in field.widths.items():
            low_bit -= width
            slot = whole._replace(low_bit=low_bit, mask=2**width - 1)
            if isinstance(part := field.parts[name], Length):
                self._set_length(part, slot)
            else:
                self._name(name, slot, None if name == "id" else 0, name in field.echo)

    def _reserve(self, size: int, byteorder: str | None) -> Slot:
        offset = len(self.blank)
        self.blank += bytes(size)
        self.constant_mask += bytes(size)
        self.echo_mask += bytes(size)
        end = offset + size
        window = max(offset // 8 * 8, end - 8)
        big_endian = (byteorder or self.byteorder) == "big"
        low_bit = 8 * (window + 8 - end if big_endian else offset - window)
        return Slot(offset, size, window, low_bit, 256 ** min(size, 8) - 1, big_endian)

    def _name(self, name: str, slot: Slot, default: int | bytes | None, echo: bool) -> None:
        if name in self.slots:
            raise FramingError(f"two fields are named {name!r}")
        self.slots[name] = slot
        if default is None:
            self.required.add(name)
        else:
            self.blank = with_value(self.blank, slot, self.checked(name, default))
        if echo or name == "id":
            self.echoed.add(name)
            self.echo_mask = with_value(self.echo_mask, slot)

    def _set_length(self, field: Length, slot: Slot) -> None:
        if self.fixed:
            raise FramingError("a Fixed frame has no Length; use Header")
        if self.length_field is not None:
            raise FramingError("a header has one Length; describe any other as an Int")
        self.length_field, self.length = field, slot
        if isinstance(field.size, str):
            self.notation, self.max_length = VARINT if field.size == "varint" else DIGITS, 10**17
        elif field.ascii:
            self.notation, self.max_length = ASCII, 10**slot.size - 1
        else:
            self.notation, self.max_length = BINARY, min(slot.mask, 2**62)

    def _settle_length(self) -> None:
        field, slot = self.length_field, self.length
        if field is None:
            if not self.fixed:
                raise FramingError("a Header needs a Length; for frames of one size use Fixed")
            return
        outside = {
            "body": len(self.blank) + len(self.trailer),
            "after_length": slot.offset + slot.size,
            "from_length": slot.offset,
            "frame": 0,
        }
        self.uncounted = outside[field.counts] + field.adjust
        self.counts_itself = field.counts in ("from_length", "frame")

    def _check_possible(self) -> None:
        widest = len(self.blank) + _WIDEST.get(self.notation, 0)
        if widest > MAX_HEADER:
            raise FramingError(f"the header takes {widest:,} bytes; the limit is {MAX_HEADER}")
        if len(self.slots) > MAX_FIELDS:
            raise FramingError(f"the header has {len(self.slots)} named fields; the limit is {MAX_FIELDS}")
        after = slice(self.length.offset, self.length.offset + 1)
        if self.notation == DIGITS and (self.constant_mask[after] != b"\xff" or self.blank[after].isdigit()):
            raise FramingError('Length("digits") must be followed by a Constant that is not a digit')
        bare = len(self.blank) + len(self.trailer)
        smallest = max(bare + (self.notation in _WIDEST), self.uncounted)
        if smallest > self.max_frame:
            limit = "its size" if self.fixed else "max_frame"
            raise FramingError(f"the smallest frame is {smallest:,} bytes, but {limit} is {self.max_frame:,}")
        if bare - self.uncounted > self.max_length:
            raise FramingError(
                f"an empty body needs a length of {bare - self.uncounted:,}, "
                f"but {self.length_field!r} holds at most {self.max_length:,}"
            )


def with_value(header: bytes, slot: Slot, value: int | bytes | None = None) -> bytes:
    """`header` with `value`, or else all ones, in a slot that held zero."""
    if value is None:
        value = b"\xff" * slot.size if slot.opaque else slot.mask
    if isinstance(value, int):
        window = (value << slot.low_bit).to_bytes(8, "big" if slot.big_endian else "little")
        value = window[slot.offset - slot.window :][: slot.size]
    placed = (bytes(slot.offset) + value).ljust(len(header), b"\0")
    return bytes(old | new for old, new in zip(header, placed, strict=True))
