"""Framings whose frames start with a declared header."""

from typing import Literal, Self

from fastreactor.framing.fields import DEFAULT_MAX_FRAME, Field, as_call, whole_number
from fastreactor.framing.header_codec import HeaderCodec
from fastreactor.framing.layout import Layout


class Header(HeaderCodec):
    """Frames made of `fields` (one of them a Length), then the body, then the constant `trailer`."""

    __slots__ = ()

    def __new__(
        cls,
        *fields: Field,
        byteorder: Literal["big", "little"] = "big",
        trailer: bytes = b"",
        max_frame: int = DEFAULT_MAX_FRAME,
    ) -> Self:
        return super().__new__(cls, Layout(fields, byteorder, trailer, max_frame, fixed=False))

    def __repr__(self) -> str:
        layout = self._layout
        return as_call(
            "Header",
            *layout.fields,
            byteorder=(layout.byteorder, "big"),
            trailer=(layout.trailer, b""),
            max_frame=(layout.max_frame, DEFAULT_MAX_FRAME),
        )


class Fixed(HeaderCodec):
    """Frames of exactly `size` bytes. The body is what `fields` and `trailer` leave of them."""

    __slots__ = ()

    def __new__(
        cls, size: int, *fields: Field, byteorder: Literal["big", "little"] = "big", trailer: bytes = b""
    ) -> Self:
        size = whole_number("the size of a Fixed frame", size, 1, 2**31)
        return super().__new__(cls, Layout(fields, byteorder, trailer, size, fixed=True))

    def __repr__(self) -> str:
        layout = self._layout
        return as_call(
            "Fixed",
            layout.max_frame,
            *layout.fields,
            byteorder=(layout.byteorder, "big"),
            trailer=(layout.trailer, b""),
        )
