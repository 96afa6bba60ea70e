from typing import final

from typing_extensions import disjoint_base

from fastreactor._core.wire import Wire

@final
class Extras: ...

@disjoint_base
class Strand: ...

@disjoint_base
class Attachment: ...

def strand_without_socket(wire: Wire) -> Strand: ...
