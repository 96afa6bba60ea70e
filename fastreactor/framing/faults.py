"""The wording of framing errors. Those about incoming bytes read on from the name of their sender."""

from typing import TYPE_CHECKING

from fastreactor.errors import FramingError

if TYPE_CHECKING:
    from fastreactor.framing.codec import Framing
    from fastreactor.framing.layout import Layout

_OPENINGS = {
    "HTTP": (b"GET ", b"POST", b"PUT ", b"HEAD", b"DELE", b"OPTI", b"PATC", b"CONNECT ", b"PRI ", b"HTTP"),
    "TLS": (b"\x16\x03", b"\x15\x03"),
    "SSH": (b"SSH-",),
    "a PROXY protocol header": (b"PROXY ", b"\r\n\r\n\0\r\nQUIT"),
}


def evidence(start: bytes, otherwise: str = "") -> str:
    """A sentence that shows a frame's first bytes, escaped, and what they probably are."""
    text = "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else "." for byte in start)
    shown = f'Its first bytes are {start.hex(" ")} ("{text}")'
    for protocol, openings in _OPENINGS.items():
        if start.startswith(openings):
            return f"{shown}, which looks like {protocol}."
    return f"{shown}.{otherwise}"


def _other_byte_order(layout: "Layout", length: int) -> str:
    field, slot = layout.length_field, layout.length
    if field is None or field.ascii or not isinstance(field.size, int):
        return ""
    swapped = int.from_bytes(length.to_bytes(field.size, "big"), "little")
    if not len(layout.blank) + len(layout.trailer) <= swapped + layout.uncounted <= layout.max_frame:
        return ""
    other = "little" if slot.big_endian else "big"
    return f' In the other byte order the length is {swapped:,}: is it byteorder="{other}"?'


def too_large(layout: "Layout", length: int, width: int | None, start: bytes) -> FramingError:
    """`width` is what a variable-width length adds to the frame, or None if its end has not arrived."""
    size = f"{'at least ' if width is None else ''}{length + layout.uncounted + (width or 0):,}"
    return FramingError(
        f"declared a frame of {size} bytes; max_frame is {layout.max_frame:,}. "
        + evidence(start, _other_byte_order(layout, length))
    )


def too_small(length: int, least: int, start: bytes) -> FramingError:
    return FramingError(
        f"declared a length of {length:,}, but a frame with an empty body has {least:,}. "
        + evidence(start, " Does the Length count what its description says?")
    )


def endless_length(layout: "Layout", start: bytes) -> FramingError:
    return FramingError(f"sent a {layout.length_field!r} that does not end within 64 bits. {evidence(start)}")


def not_a_digit(byte: int, start: bytes) -> FramingError:
    return FramingError(f"sent {byte:02x} where the length needs an ASCII digit. {evidence(start)}")


def wrong_constant(offset: int, found: int, expected: int, start: bytes) -> FramingError:
    return FramingError(
        f"sent {found:02x} at offset {offset} of a frame, where the constant {expected:02x} belongs. "
        + evidence(start)
    )


def wrong_trailer(layout: "Layout", found: bytes, start: bytes) -> FramingError:
    return FramingError(
        f"ended a frame with {found[:16].hex(' ')} instead of the trailer {layout.trailer[:16].hex(' ')}. "
        + evidence(start)
    )


def no_delimiter(delimiter: bytes, max_frame: int, start: bytes) -> FramingError:
    return FramingError(
        f"sent no delimiter {delimiter!r} within max_frame, which is {max_frame:,} bytes. {evidence(start)}"
    )


def framer_refused(error: Exception, start: bytes) -> FramingError:
    # The error's own text may quote the peer.
    cause = str(error) if isinstance(error, FramingError) else f"{type(error).__name__}: {error}"
    return FramingError(f"sent a frame that was refused: {ascii(cause[:300])[1:-1]}. {evidence(start)}")


def unfinished(start: bytes, size: int) -> FramingError:
    return FramingError(f"the stream ended inside a frame, after {size:,} of its bytes. {evidence(start)}")


def frame_too_long(body_size: int, total: int, max_frame: int) -> FramingError:
    return FramingError(
        f"a body of {body_size:,} bytes makes a frame of {total:,}; max_frame is {max_frame:,}"
    )


def body_does_not_fit(layout: "Layout", body_size: int, total: int, length: int) -> FramingError:
    body = f"a body of {body_size:,} bytes"
    if layout.fixed:
        return FramingError(f"{body} does not fit this Fixed frame: it must be {body_size - length:,}")
    if length < 0:
        return FramingError(
            f"{body} is too short for {layout.length_field!r}, which needs at least {body_size - length:,}"
        )
    most = body_size - length + layout.max_length
    if length > layout.max_length and total - body_size + most <= layout.max_frame:
        return FramingError(f"{body} is too long for {layout.length_field!r}, which allows {most:,}")
    return frame_too_long(body_size, total, layout.max_frame)


def missing_fields(framing: "Framing", names: list[str]) -> FramingError:
    return FramingError(f"no value for {', '.join(names)}, which {framing!r} needs: pass {names[0]}=...")


def unknown_field(framing: "Framing", name: str) -> FramingError:
    return FramingError(f"{framing!r} has no field named {name!r}")


def holds_delimiter(delimiter: bytes, offset: int) -> FramingError:
    return FramingError(
        f"the delimiter {delimiter!r} would appear at offset {offset:,} of the body and end the frame early; "
        "escape it, or use a framing with a Length"
    )
