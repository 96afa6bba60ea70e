import socket
from typing import Any, final

@final
class Bell:
    def open(self, as_socket: bool = False) -> socket.socket | Any: ...
    def close(self, forked: bool = False) -> None: ...
