"""What can go wrong, and why a connection ended."""

from enum import StrEnum, auto


class FramingError(ValueError):
    """Bytes or values that do not fit the framing."""


class CloseReason(StrEnum):
    """Why a connection ended, as passed to `on_close`."""

    # The engine numbers these from 1 in this order: see `Reason` in _core/channel.pxd.
    peer = auto()
    local = auto()
    reset = auto()
    idle = auto()
    slow_consumer = auto()
    bad_frame = auto()
    unknown_id = auto()
    handler_error = auto()
    shutdown = auto()
    frame_timeout = auto()
    overloaded = auto()
    tls_error = auto()
