"""What a TLS handshake settled."""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ssl import SSLObject


class TlsInfo(NamedTuple):
    """A copy, since the engine itself belongs to the connection's loop."""

    version: str | None
    cipher: str | None
    alpn: str | None
    certificate: dict[str, Any] | None
    """The peer's, as `ssl.SSLSocket.getpeercert()` gives it."""

    @classmethod
    def of(cls, engine: "SSLObject") -> "TlsInfo":
        cipher = engine.cipher()
        return cls(
            engine.version(), cipher and cipher[0], engine.selected_alpn_protocol(), engine.getpeercert()
        )
