"""Real wire formats, each described in a line and checked in both directions."""

import pytest
from random_framings import decode

from fastreactor import framing as presets
from fastreactor.framing import Bits, Bytes, Constant, Delimited, Duplex, Fixed, Header, Int, Length, Lines

SMPP = Header(Length(4, counts="frame"), Int("id", 4), Int("status", 4), Int("sequence", 4))
RCON = Header(
    Length(4, counts="after_length"), Int("request", 4), Int("id", 4), byteorder="little", trailer=b"\0\0"
)
HTTP2 = Header(Length(3), Int("id", 1), Int("flags", 1), Bits(reserved=1, stream=31))
AMQP = Header(Int("id", 1), Int("channel", 2), Length(4), trailer=b"\xce")
BGP = Header(Constant(b"\xff" * 16), Length(2, counts="frame"), Int("id", 1))
CCSDS = Header(Bits(version=3, kind=1, secondary=1, id=11), Int("sequence", 2), Length(2, adjust=1))
OPC_UA = Header(Bytes("id", 3), Bytes("chunk", 1), Length(4, counts="frame"), byteorder="little")

FORMATS = {
    "tlv": (presets.TLV, "ff fe 00 02 68 69", b"hi", {"id": 65534}),
    "u8": (presets.LENGTH_U8, "02 68 69", b"hi", {}),
    "u16": (presets.LENGTH_U16, "00 02 68 69", b"hi", {}),
    "u16le": (presets.LENGTH_U16_LE, "02 00 68 69", b"hi", {}),
    "u32": (presets.LENGTH_U32, "00 00 00 02 68 69", b"hi", {}),
    "u32le": (presets.LENGTH_U32_LE, "02 00 00 00 68 69", b"hi", {}),
    "varint": (presets.VARINT, "cb 01" + " 78" * 203, b"x" * 203, {}),
    "netstring": (presets.NETSTRING, b"12:hello world!,".hex(), b"hello world!", {}),
    "modbus": (
        presets.MODBUS,
        "00 01 00 00 00 06 01 03 00 04 00 02",
        b"\0\4\0\2",
        {"transaction": 1, "unit": 1, "id": 3},
    ),
    "mqtt": (presets.MQTT, "62 02 00 07", b"\0\7", {"id": 6, "flags": 2}),
    "postgres start": (
        Header(Length(4, counts="frame"), Int("id", 4)),
        "00 00 00 08 04 d2 16 2f",
        b"",
        {"id": 80877103},
    ),
    "postgres": (
        Header(Int("id", 1), Length(4, counts="from_length")),
        "51 00000006 3b00",
        b";\0",
        {"id": 81},
    ),
    "smpp": (SMPP, "00000010 00000015 00000000 00000007", b"", {"id": 21, "status": 0, "sequence": 7}),
    "rcon": (RCON, "0c000000 27e2fd06 03000000 7077 0000", b"pw", {"request": 0x06FDE227, "id": 3}),
    "iso 8583": (Header(Length(4, ascii=True)), (b"0093" + b"x" * 93).hex(), b"x" * 93, {}),
    "http/2": (HTTP2, "000001 00 01 00000003 78", b"x", {"id": 0, "flags": 1, "reserved": 0, "stream": 3}),
    "amqp": (AMQP, "08 0000 00000000 ce", b"", {"id": 8, "channel": 0}),
    "bgp": (BGP, "ff" * 16 + "0013 04", b"", {"id": 4}),
    "ccsds": (
        CCSDS,
        "0865 c001 0000 78",
        b"x",
        {"version": 0, "kind": 0, "secondary": 1, "id": 101, "sequence": 0xC001},
    ),
    "opc ua": (OPC_UA, b"HELF\x09\0\0\0x".hex(), b"x", {"id": b"HEL", "chunk": b"F"}),
    "onc rpc": (Header(Bits(last=1, length=Length(bits=31))), "80000001 78", b"x", {"last": 1}),
    "syslog": (Header(Length("digits"), Constant(b" ")), b"5 <13>x".hex(), b"<13>x", {}),
    "mllp": (Delimited(b"\x1c\r", start=b"\x0b"), "0b 4d 0d 1c 0d", b"M\r", {}),
    "lines": (Lines(), "68 69 0a", b"hi", {}),
    "crlf lines": (Lines(ending=b"\r\n"), "68 69 0d 0a", b"hi", {}),
    "fixed": (Fixed(4, Constant(b"G"), Int("id", 1)), "47 05 68 69", b"hi", {"id": 5}),
}
each_format = pytest.mark.parametrize(("framing", "sample", "body", "values"), FORMATS.values(), ids=FORMATS)


@each_format
def test_encodes_the_sample(framing, sample, body, values):
    assert framing.encode(body, **values) == bytes.fromhex(sample)


@each_format
def test_decodes_the_sample_at_every_split(framing, sample, body, values):
    stream = bytes.fromhex(sample) * 3
    for split in range(len(stream)):
        assert decode(framing, [stream[:split], stream[split:]]) == ([(body, values)] * 3, "clean")


@each_format
def test_repr_is_a_description_of_the_same_format(framing, sample, body, values):
    assert eval(repr(framing), vars(presets)).encode(body, **values) == bytes.fromhex(sample)


def test_lines_may_end_either_way():
    assert [line.body for line in Lines().decoder().feed(b"a\r\n\nb\rc\n\r\n")] == [b"a", b"", b"b\rc", b""]


def test_padded_varints_are_accepted():
    assert decode(presets.VARINT, [b"\x81\x80\x80\x00x"]) == ([(b"x", {})], "clean")


@pytest.mark.parametrize(("size", "prefix"), [(126, b"\x7f"), (127, b"\x81\x01"), (16382, b"\x81\x80\x01")])
def test_a_varint_that_counts_itself_grows_with_the_frame(size, prefix):
    assert Header(Length("varint", counts="frame")).encode(bytes(size)) == prefix + bytes(size)


def test_raw_passes_bytes_through():
    assert presets.RAW.encode(b"\0\n") == b"\0\n"
    assert decode(presets.RAW, [b"ab", b"", b"c"]) == ([(b"ab", {}), (b"c", {})], "clean")


def test_duplex_receives_one_format_and_sends_another():
    request = Header(Length(4, counts="after_length"), Int("id", 2), Int("correlation", 4, echo=True))
    response = Header(Length(4, counts="after_length"), Int("correlation", 4))
    broker = Duplex(receive=request, send=response)
    client = broker.reversed()
    assert decode(broker, [client.encode(b"?", id=18, correlation=7)])[0] == [
        (b"?", {"id": 18, "correlation": 7})
    ]
    assert broker.encode(b"!", correlation=7) == b"\0\0\0\5\0\0\0\7!"
    assert (broker.has_id, client.has_id) == (True, False)
    assert broker.echo_fields == client.echo_fields == ("correlation",)


def test_a_framing_describes_its_fields():
    modbus = presets.MODBUS
    assert (modbus.has_id, modbus.field_names, modbus.max_frame) == (True, ("transaction", "unit"), 260)
    assert modbus.echo_fields == ("transaction", "unit")
    assert (Lines().has_id, Lines().field_names, Lines().echo_fields) == (False, (), ())
