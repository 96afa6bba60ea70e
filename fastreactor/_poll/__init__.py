"""Pollers and socket calls: all that differs between platforms."""

from fastreactor._poll.choice import available_pollers, check_poller, open_poller
from fastreactor._poll.options import configure_tcp, socket_error

__all__ = ["available_pollers", "check_poller", "configure_tcp", "open_poller", "socket_error"]
