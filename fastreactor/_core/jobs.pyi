from typing import final

from typing_extensions import disjoint_base

from fastreactor._core.strand import Attachment, Strand

@disjoint_base
class Job(Attachment): ...

@final
class Line: ...

def discard_jobs(strand: Strand) -> None: ...
