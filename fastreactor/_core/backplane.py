"""What the engine asks of something that carries group messages between processes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from fastreactor.limits import Limits

if TYPE_CHECKING:
    from fastreactor._core.group import Groups

GroupName: TypeAlias = "str | int | bytes | tuple[GroupName, ...]"
OnLoop: TypeAlias = Callable[[Callable[[], None]], None]


class Backplane(Protocol):
    """Messages from elsewhere go to `groups.deliver`, from any thread. A name of None is a broadcast."""

    @property
    def lost(self) -> int:
        """How many messages could not be passed on."""

    @property
    def progress(self) -> int:
        """Changes while what `is_finished` waits for is getting on, which keeps a stop patient."""

    def start(self, groups: "Groups", limits: Limits, on_loop: OnLoop | None) -> None:
        """Called before `on_start`. An exception keeps the server from starting.

        `on_loop(f)` has the loop call `f`. It is given where one loop serves all and runs Python anyway.
        """

    def publish(self, name: "GroupName | None", body: bytes, id: Any, fields: dict[str, Any]) -> None:
        """Any thread, a loop's included, so it must not block."""

    def occupancy_changed(self, name: GroupName) -> None:
        """Any thread. Calls may cross, so ask `groups.is_occupied(name)` for the answer."""

    def begin_finishing(self) -> None:
        """`on_stopping` has run: pass on what has been published, and take in what is under way."""

    def is_finished(self) -> bool:
        """Polled after `begin_finishing`. Connections close once it is true, or at the deadline."""

    def close(self) -> None:
        """Release everything and join threads. Follows any `start` that returned."""
