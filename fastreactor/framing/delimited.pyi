from typing import Self, final

from typing_extensions import disjoint_base

from fastreactor.framing.codec import Framing

DEFAULT_MAX_FRAME: int

@disjoint_base
class Delimited(Framing):
    def __new__(cls, delimiter: bytes, *, start: bytes = b"", max_frame: int = ...) -> Self: ...

@disjoint_base
class Lines(Framing):
    def __new__(cls, *, ending: bytes = b"\n", max_frame: int = ...) -> Self: ...

@final
class Raw(Framing): ...

RAW: Raw
