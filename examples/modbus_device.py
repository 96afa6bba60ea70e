"""A Modbus/TCP device with 1,000 holding registers.

mbpoll -p 5020 -r 1 127.0.0.1 7 8 9      # write three
mbpoll -p 5020 -r 1 -c 3 -1 127.0.0.1    # read them back
"""

import struct

from fastreactor import Connection, Server
from fastreactor.framing import MODBUS, Message

READ_REGISTERS, WRITE_REGISTER, WRITE_REGISTERS = 3, 6, 16
ILLEGAL_FUNCTION, ILLEGAL_ADDRESS, ILLEGAL_VALUE = 1, 2, 3

server = Server(MODBUS)
registers = bytearray(2 * 1000)


def refuse(conn: Connection, message: Message, code: int) -> None:
    conn.reply(message, bytes([code]), id=message.id | 0x80)


@server.on(READ_REGISTERS)
def read_registers(conn: Connection, message: Message) -> None:
    first, count = struct.unpack(">HH", message.body) if len(message.body) == 4 else (0, 0)
    values = registers[2 * first : 2 * (first + count)]
    if not 1 <= count <= 125:
        refuse(conn, message, ILLEGAL_VALUE)
    elif len(values) < 2 * count:
        refuse(conn, message, ILLEGAL_ADDRESS)
    else:
        conn.reply(message, bytes([len(values)]) + values)


@server.on(WRITE_REGISTER, WRITE_REGISTERS)
def write_registers(conn: Connection, message: Message) -> None:
    body = message.body
    start = 2 * int.from_bytes(body[:2])
    if message.id == WRITE_REGISTER:
        values, well_formed = body[2:], len(body) == 4
    else:
        values = body[5:]
        well_formed = len(body) > 5 and len(values) == body[4] == 2 * int.from_bytes(body[2:4])
    if not well_formed:
        refuse(conn, message, ILLEGAL_VALUE)
    elif start + len(values) > len(registers):
        refuse(conn, message, ILLEGAL_ADDRESS)
    else:
        registers[start : start + len(values)] = values
        conn.reply(message, body[:4])


@server.on_message
def other_function(conn: Connection, message: Message) -> None:
    refuse(conn, message, ILLEGAL_FUNCTION)


if __name__ == "__main__":
    server.listen(5020)
    server.run()
