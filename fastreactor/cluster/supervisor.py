"""Starts workers, replaces and stops them, and relays their group messages. It never imports the app."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from queue import SimpleQueue
from time import monotonic
from typing import Any

from fastreactor._core.reporting import logger
from fastreactor._dispatch.listening import raise_descriptor_limit
from fastreactor._dispatch.reactor import Reactor
from fastreactor._dispatch.signals import stop_signals
from fastreactor.cluster.carriage import Losses
from fastreactor.cluster.census import Census
from fastreactor.cluster.channel import NOTES, Note, pack_stats, unpack_stats
from fastreactor.cluster.child import Child, Stage
from fastreactor.cluster.ports import Ports, Wish
from fastreactor.framing import Message
from fastreactor.limits import Limits
from fastreactor.stats import Stats

FIRST_DELAY, LONGEST_DELAY = 0.1, 10.0
# A worker that lived this long has ended its run of crashes.
HEALTHY_SECONDS = 10.0
# A worker that was signalled waits this long in case the signal is on its way to the others too.
STRAGGLER_SECONDS = 0.5
PROGRESS_SECONDS = 0.2
HURRY_SECONDS = 2.0


class WorkerFailed(Exception):
    """The app could not start, or did not stop cleanly. `status` is the worker's exit status."""

    def __init__(self, text: str, status: int) -> None:
        super().__init__(text)
        self.status = status


class Supervisor:
    """Runs `fastreactor ARGUMENTS` as each worker. `on_ready` gets the addresses once all are serving."""

    def __init__(self, arguments: Sequence[str], count: int, on_ready: Callable[[list[Any]], object]) -> None:
        self._arguments = arguments
        self._count = count
        self._on_ready = on_ready
        self._reactor = Reactor()
        self._children: dict[int, Child] = {}
        self._ports = Ports()
        self._limits = Limits()
        self._losses = Losses()
        self._census = Census(self._reactor, self._welcomed, self._losses)
        self._delays: dict[int, float] = {}
        self._failure: Exception | None = None
        self._has_started = self._is_stopping = self._was_signalled = self._has_progress = False

    def run(self) -> None:
        """Until SIGINT or SIGTERM, or until the app calls `stop()`. No worker outlives this."""
        raise_descriptor_limit()
        with ExitStack() as cleanup:
            cleanup.enter_context(self._reactor)
            cleanup.enter_context(stop_signals(self._on_signal))
            cleanup.callback(self._release_everything)
            # One goes ahead, so that an app which cannot be imported says so once.
            self._spawn(0)
            self._reactor.run()
        if self._failure is not None:
            raise self._failure

    def stats(self) -> Stats:
        """The total over all workers. For other threads, while it runs."""
        answer: SimpleQueue[Stats] = SimpleQueue()
        self._reactor.call_soon(self._census.take, answer.put)
        return answer.get(timeout=HEALTHY_SECONDS)

    def _welcomed(self) -> list[Child]:
        return [child for child in self._children.values() if child.stage >= Stage.STARTING]

    def _all_reached(self, stage: Stage) -> bool:
        return sum(child.stage >= stage for child in self._children.values()) == self._count

    def _on_note(self, child: Child, note: Message) -> None:
        match note.id:
            case Note.BATCH:
                self._relay(child, note)
            case Note.HELLO if not self._is_stopping:
                self._on_hello(child, **json.loads(note.body))
            case Note.READY:
                child.stage, child.addresses = Stage.SERVING, json.loads(note.body)
                self._announce_if_ready()
            case Note.STATS:
                self._on_stats(child, unpack_stats(note.body), note["number"])
            case Note.ASK_STATS:
                self._census.take(lambda total: child.tell(Note.STATS, pack_stats(total), note["number"]))
            case Note.STOP:
                self._stop()
            case Note.FINISHED:
                child.stage = Stage.FINISHED
                self._reactor.call_later(STRAGGLER_SECONDS, self._release_alone, child)
                self._release_if_all_finished()

    def _relay(self, sender: Child, note: Message) -> None:
        frame = NOTES.encode(note.body, Note.BATCH)
        for child in self._welcomed():
            if child is sender:
                continue
            if child.unsent_bytes < self._limits.max_backplane_queue:
                child.send(frame)
            else:
                self._losses.add(note["number"], "a worker was max_backplane_queue behind", child)

    # Starting.

    def _spawn(self, number: int) -> None:
        if self._is_stopping:
            return
        try:
            self._children[number] = Child(
                self._reactor, self._arguments, number, self._on_note, self._on_exit
            )
        except (OSError, RuntimeError) as error:
            problem = f"worker {number} could not be started: {error}"
            if self._has_started:
                self._replace(number, problem)
            else:
                self._fail(WorkerFailed(problem, 1))

    def _on_hello(self, child: Child, wishes: list[Wish], limits: dict[str, Any]) -> None:
        child.stage = Stage.WAITING
        self._limits = Limits(**limits)
        try:
            child.holdings = self._ports.claim(wishes, self._limits)
        except (OSError, UnicodeError) as error:
            if not self._has_started:
                return self._fail(WorkerFailed(getattr(error, "strerror", None) or str(error), 1))
            logger.error("%s: %s", child, error)
            return child.process.kill()
        if self._has_started:
            return child.welcome()
        for number in range(len(self._children), self._count):
            self._spawn(number)
        # Together, or the first would get all the early clients, and the last would miss early messages.
        if self._all_reached(Stage.WAITING) and not self._is_stopping:
            for waiting in self._children.values():
                waiting.welcome()

    def _announce_if_ready(self) -> None:
        if not (self._has_started or self._is_stopping) and self._all_reached(Stage.SERVING):
            self._has_started = True
            found = (address for child in self._children.values() for address in child.addresses)
            self._on_ready(list(dict.fromkeys(at if isinstance(at, str) else tuple(at) for at in found)))

    def _on_exit(self, child: Child, reached: Stage) -> None:
        del self._children[child.number]
        self._census.retire(child)
        status, what = child.process.returncode, f"{child} {child.describe_exit()}"
        if self._is_stopping:
            # Until it serves, a worker has nothing to lose, and a signal simply ends it.
            if status and reached >= (Stage.SERVING if status < 0 else Stage.STARTING):
                self._failure = self._failure or WorkerFailed(f"{what} during the stop", 1)
            self._release_if_all_finished()
        elif not self._has_started:
            self._fail(WorkerFailed(f"the app could not start: {what}", status))
        else:
            if monotonic() - child.born > HEALTHY_SECONDS and reached >= Stage.SERVING:
                self._delays.pop(child.number, None)
            self._replace(child.number, what)

    def _replace(self, number: int, cause: str) -> None:
        delay = self._delays[number] = min(LONGEST_DELAY, 2 * self._delays.get(number, FIRST_DELAY / 2))
        logger.error("%s; replacing it in %.1f s", cause, delay)
        self._reactor.call_later(delay, self._spawn, number)

    # Stopping.

    def _on_signal(self) -> None:
        # Workers are told through their channels. Passing the signal on would make a Ctrl-C, which they
        # get from the terminal too, count twice.
        self._reactor.call_soon(self._hurry if self._was_signalled else self._stop)
        self._was_signalled = True

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._stop()

    def _stop(self) -> None:
        if self._is_stopping:
            return
        self._is_stopping = True
        self._ports.close()
        for child in self._children.values():
            if child.stage >= Stage.STARTING:
                child.tell(Note.STOP)
            else:
                child.process.kill()
        self._reactor.call_every(PROGRESS_SECONDS, self._ask_for_progress)
        self._reactor.call_later(self._limits.max_stop_time + self._limits.stop_timeout, self._kill)
        self._release_if_all_finished()

    def _ask_for_progress(self) -> None:
        """Those that have finished wait for the others' last messages for as long as the others get on."""
        for child in self._welcomed():
            if child.stage < Stage.FINISHED:
                child.tell(Note.ASK_STATS)
            elif self._has_progress:
                child.tell(Note.PROGRESS)
        self._has_progress = False

    def _on_stats(self, child: Child, stats: Stats, number: int) -> None:
        if self._is_stopping and child.stage < Stage.FINISHED and work_done(stats) != work_done(child.stats):
            self._has_progress = True
        child.stats = stats
        self._census.answered(child, number)

    def _release_alone(self, child: Child) -> None:
        if not self._is_stopping:
            child.tell(Note.RELEASE)

    def _release_if_all_finished(self) -> None:
        if not self._is_stopping:
            return
        if not self._children:
            self._reactor.stop()
        elif all(child.stage is Stage.FINISHED for child in self._welcomed()):
            for child in self._welcomed():
                child.tell(Note.RELEASE)

    def _hurry(self) -> None:
        for child in self._welcomed():
            child.tell(Note.HURRY)
        self._reactor.call_later(HURRY_SECONDS, self._kill)

    def _kill(self) -> None:
        for child in self._children.values():
            logger.error("killing %s, which did not stop in time; whatever it had not sent is lost", child)
            child.process.kill()

    def _release_everything(self) -> None:
        for child in self._children.values():
            child.process.kill()
            child.process.wait()
            child.close()
        self._ports.close()
        self._losses.flush()


def work_done(stats: Stats) -> tuple[int, ...]:
    return stats.messages_in, stats.bytes_in, stats.queue_bytes, stats.queue_depth
