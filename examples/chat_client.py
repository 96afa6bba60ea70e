"""A terminal client for chat.py. Type to talk, `/join ROOM` to move, and `/quit` or Ctrl-D to leave."""

import argparse
import sys
import threading
from contextlib import suppress

import fastreactor

LOGIN, JOIN, SAY, PING = 1, 2, 3, 4


def printable(body):
    """Other people's text must not move the cursor, or start a line that looks like someone else's."""
    text = body.decode(errors="replace")
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def send_typed_lines(client):
    # Not sys.stdin: Python cannot exit while another thread waits inside that object.
    with suppress(OSError), open(0, errors="replace", closefd=False) as keyboard:
        for line in map(str.strip, keyboard):
            if line == "/quit":
                break
            if line.startswith("/join "):
                client.send(line.removeprefix("/join ").strip().encode(), id=JOIN)
            elif line.startswith("/") or len(line.encode()) > 60_000:
                print("* not sent: say up to 60,000 bytes, /join ROOM or /quit", flush=True)
            elif line:
                client.send(line.encode(), id=SAY)
        client.write_eof()


def chat(name, host, port):
    with fastreactor.connect(host, port) as client:
        client.send(name.encode(), id=LOGIN)
        threading.Thread(target=send_typed_lines, args=[client], daemon=True).start()
        for message in client:
            if message.id == PING:
                with suppress(BrokenPipeError):  # We may be leaving already.
                    client.send(b"", id=PING)
            else:
                print(printable(message.body), flush=True)
    print("* disconnected")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=9000)
    try:
        chat(**vars(parser.parse_args()))
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, ValueError) as error:
        sys.exit(f"* {error}")
