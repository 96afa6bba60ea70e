"""TLS over bytes in memory.

Neither `ssl.SSLSocket` nor asyncio's TLS transport can send close_notify and go on reading, which a
close that delivers must do.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress

from fastreactor.client.guard import Guard

RECORD_SIZE = 16 * 1024


class Tls:
    """One thread may decrypt while another encrypts."""

    def __init__(self, context: ssl.SSLContext | None, server_hostname: str | None) -> None:
        self.established = False
        self.ended = False  # The server sent close_notify.
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self.lock = Guard()
        context = ssl.create_default_context() if context is None else context
        if context.check_hostname and not server_hostname:
            raise ValueError("TLS on a Unix socket needs server_hostname=, the name on the certificate")
        self.session = context.wrap_bio(self._incoming, self._outgoing, server_hostname=server_hostname)

    def shake_hands(self, received: bytes) -> bytes:
        """Advance the handshake, and return what to send. Once established, `decrypt(b"")` may give data."""
        self._incoming.write(received)
        try:
            self.session.do_handshake()
            self.established = True
        except ssl.SSLWantReadError:
            pass
        return self._outgoing.read()

    def encrypt(self, data: bytes) -> bytes:
        with self.lock:
            rest = memoryview(data)
            while rest:
                rest = rest[self.session.write(rest) :]
            return self._outgoing.read()

    def decrypt(self, received: bytes, deliver: Callable[[bytes], None]) -> None:
        """Pass on all the plain text that is complete, even if a bad record after it then raises."""
        records = []
        try:
            with self.lock:
                self._incoming.write(received)
                while self._incoming.pending and not self.ended:
                    records.append(self.session.read(RECORD_SIZE))
                    self.ended = not records[-1]
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.ended = True
        finally:
            deliver(b"".join(records))

    def close_notify(self) -> bytes:
        # Not waiting for the server's close_notify counts as an error, as does a session that has failed.
        with self.lock, suppress(ssl.SSLError):
            self.session.unwrap()
        return self._outgoing.read()
