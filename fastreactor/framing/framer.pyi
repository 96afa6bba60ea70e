from collections.abc import Callable, Iterable
from typing import Self, final

from fastreactor.framing.codec import Framing, Message

DEFAULT_MAX_FRAME: int

@final
class Framer(Framing):
    def __new__(
        cls,
        *,
        measure: Callable[[bytes, int], int | tuple[int, int] | None],
        unpack: Callable[[bytes], Message],
        pack: Callable[..., bytes | bytearray | memoryview],
        has_id: bool = True,
        echo_fields: Iterable[str] = (),
        max_frame: int = ...,
    ) -> Self: ...
