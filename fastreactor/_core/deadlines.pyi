from fastreactor._core.hub import Endpoint
from fastreactor._core.wire import Wire

def drop_handshake(wire: Wire, fd: int, endpoint: Endpoint) -> None: ...
