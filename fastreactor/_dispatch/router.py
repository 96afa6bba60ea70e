"""Handlers by message id, and hooks by name."""

import inspect
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, TypeVar

from fastreactor._core.connection import Connection
from fastreactor._core.reporting import name_of
from fastreactor.errors import CloseReason
from fastreactor.framing import Message

Callback = Callable[..., object]
MessageHandler = TypeVar("MessageHandler", bound=Callable[[Connection, Message], object])
ConnectionHook = TypeVar("ConnectionHook", bound=Callable[[Connection], object])
CloseHook = TypeVar("CloseHook", bound=Callable[[Connection, CloseReason], object])
ErrorHook = TypeVar("ErrorHook", bound=Callable[[Connection, Exception], object])

ANY_ID = ...


def is_async(callback: object) -> bool:
    """Also true through a decorator that used `functools.wraps`, and of an object's `async __call__`."""
    candidates = callback, inspect.unwrap(callback), type(callback).__call__  # type: ignore[arg-type]
    return any(map(inspect.iscoroutinefunction, candidates))


def check_signature(role: str, callback: object, parameters: Sequence[str]) -> None:
    wanted = f"{role} needs a function of ({', '.join(parameters)})"
    if not callable(callback):
        raise TypeError(f"{wanted}, not {callback!r}")
    if inspect.isgeneratorfunction(callback) or inspect.isasyncgenfunction(callback):
        raise TypeError(f"{wanted}, but {name_of(callback)} is a generator, whose body would never run")
    try:
        signature = inspect.signature(callback, follow_wrapped=False)
    except ValueError:  # many built-ins do not say
        return
    try:
        signature.bind(*parameters)
    except TypeError as error:
        raise TypeError(f"{wanted}, but {name_of(callback)} takes {signature}: {error}") from None


def in_order(hooks: Sequence[Callback]) -> Callback:
    """One hook that calls them all, awaiting those that need it."""

    def call_hooks(*args: object) -> Coroutine[Any, Any, None] | None:
        remaining = iter(hooks)
        for hook in remaining:
            if isinstance(outcome := hook(*args), Coroutine):
                return await_hooks(outcome, remaining, args)
        return None

    async def await_hooks(first: Coroutine[Any, Any, object], rest: Iterator[Callback], args: Any) -> None:
        await first
        for hook in rest:
            if isinstance(outcome := hook(*args), Coroutine):
                await outcome

    vars(call_hooks)["hooks"] = tuple(hooks)  # for the log to name
    return hooks[0] if len(hooks) == 1 else call_hooks


class Router:
    """One protocol's handlers. Each decorator returns its function unchanged.

    An id has one handler. A hook may be registered many times, and they run in that order.
    """

    def __init__(self) -> None:
        # Connections read these two as they go, so a handler added while serving takes effect.
        self._handlers: dict[object, Callback] = {}
        self._hooks: dict[str, Callback] = {}
        self._hook_lists: dict[str, list[Callback]] = {}

    def on(self, *ids: int | bytes | str) -> Callable[[MessageHandler], MessageHandler]:
        """Handle messages with any of these ids: `(conn, message)`."""
        if not ids or not all(isinstance(id, int | bytes | str) for id in ids):
            raise TypeError(
                f"on() takes message ids, as in @server.on(1), not {ids!r}; on_message takes any id"
            )

        def register(handler: MessageHandler) -> MessageHandler:
            self._add_handler(f"on({', '.join(map(repr, ids))})", ids, handler)
            return handler

        return register

    def on_message(self, handler: MessageHandler) -> MessageHandler:
        """Handle every message that no `on` takes: `(conn, message)`."""
        self._add_handler("on_message", (ANY_ID,), handler)
        return handler

    def on_connect(self, hook: ConnectionHook) -> ConnectionHook:
        """Before a connection's first message: `(conn)`."""
        self._add_hook("on_connect", hook, "conn")
        return hook

    def on_close(self, hook: CloseHook) -> CloseHook:
        """Once, after a connection's last message: `(conn, reason)`."""
        self._add_hook("on_close", hook, "conn", "reason")
        return hook

    def on_drain(self, hook: ConnectionHook) -> ConnectionHook:
        """Whenever all queued output has been handed to the kernel: `(conn)`."""
        self._add_hook("on_drain", hook, "conn")
        return hook

    def on_error(self, hook: ErrorHook) -> ErrorHook:
        """After a handler's exception, instead of logging it and closing: `(conn, error)`."""
        self._add_hook("on_error", hook, "conn", "error")
        return hook

    def _add_handler(self, role: str, ids: Sequence[object], handler: Callback) -> None:
        self._check(role, handler, ("conn", "message"))
        for id in ids:
            if id in self._handlers:
                taken = "on_message" if id is ANY_ID else f"id {id!r}"
                raise ValueError(f"{taken} already has a handler: {name_of(self._handlers[id])}")
        self._handlers.update(dict.fromkeys(ids, handler))

    def _add_hook(self, name: str, hook: Callback, *parameters: str) -> None:
        self._check(name, hook, parameters)
        hooks = self._hook_lists.setdefault(name, [])
        hooks.append(hook)
        self._hooks[name] = in_order(tuple(hooks))

    def _check(self, role: str, callback: Callback, parameters: Sequence[str]) -> None:
        check_signature(role, callback, parameters)


def async_callbacks(router: Router) -> list[Callback]:
    hooks = [hook for hooks in router._hook_lists.values() for hook in hooks]
    return [callback for callback in (*router._handlers.values(), *hooks) if is_async(callback)]
