from typing import final

@final
class Spare:
    @staticmethod
    def size() -> int: ...

@final
class Cutter: ...
