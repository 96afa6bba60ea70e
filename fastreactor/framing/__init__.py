"""Wire formats: one description both decodes and encodes, with or without a socket."""

from fastreactor.errors import FramingError
from fastreactor.framing.codec import Decoder, Framing, Message
from fastreactor.framing.delimited import RAW, Delimited, Lines
from fastreactor.framing.duplex import Duplex
from fastreactor.framing.fields import Bits, Bytes, Constant, Int, Length
from fastreactor.framing.framer import Framer
from fastreactor.framing.header import Fixed, Header
from fastreactor.framing.presets import (
    LENGTH_U8,
    LENGTH_U16,
    LENGTH_U16_LE,
    LENGTH_U32,
    LENGTH_U32_LE,
    MODBUS,
    MQTT,
    NETSTRING,
    TLV,
    VARINT,
)

__all__ = [
    "LENGTH_U8",
    "LENGTH_U16",
    "LENGTH_U16_LE",
    "LENGTH_U32",
    "LENGTH_U32_LE",
    "MODBUS",
    "MQTT",
    "NETSTRING",
    "RAW",
    "TLV",
    "VARINT",
    "Bits",
    "Bytes",
    "Constant",
    "Decoder",
    "Delimited",
    "Duplex",
    "Fixed",
    "Framer",
    "Framing",
    "FramingError",
    "Header",
    "Int",
    "Length",
    "Lines",
    "Message",
]
