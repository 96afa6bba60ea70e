from typing import Self

from typing_extensions import disjoint_base

from fastreactor.framing.codec import Framing
from fastreactor.framing.layout import Layout

MAX_HEADER: int
MAX_FIELDS: int

@disjoint_base
class HeaderCodec(Framing):
    def __new__(cls, layout: Layout) -> Self: ...
    @property
    def _layout(self) -> Layout: ...
