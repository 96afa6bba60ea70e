"""Framings that many protocols share."""

from fastreactor.framing.fields import Bits, Constant, Int, Length
from fastreactor.framing.header import Header

TLV = Header(Int("id", 2), Length(2))

LENGTH_U8 = Header(Length(1))
LENGTH_U16 = Header(Length(2))
LENGTH_U32 = Header(Length(4))
LENGTH_U16_LE = Header(Length(2), byteorder="little")
LENGTH_U32_LE = Header(Length(4), byteorder="little")
VARINT = Header(Length("varint"))
NETSTRING = Header(Length("digits"), Constant(b":"), trailer=b",")

MODBUS = Header(
    Int("transaction", 2, echo=True),
    Constant(b"\0\0"),
    Length(2, counts="after_length"),
    Int("unit", 1, echo=True),
    Int("id", 1),
    max_frame=260,
)
MQTT = Header(Bits(id=4, flags=4), Length("varint"))
