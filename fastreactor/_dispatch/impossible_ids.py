"""Handlers that no message can reach, as their ids do not fit the framing."""

from collections.abc import Sequence

from fastreactor._core.reporting import logger, name_of
from fastreactor._dispatch.router import ANY_ID, Router
from fastreactor.framing import Duplex, Fixed, Framing, FramingError, Header


def warn_of_impossible_ids(router: Router, framings: Sequence[Framing]) -> None:
    """Not an error, since `conn.framing` or a later listener or link may bring a framing that fits."""
    for id, handler in list(router._handlers.items()):
        if id is not ANY_ID and framings and all(why_impossible(id, each) for each in framings):
            text = "%s handles id %r, which no listener or link can receive as it is framed now: %s"
            logger.warning(text, name_of(handler), id, why_impossible(id, framings[0]))


def why_impossible(id: object, framing: Framing) -> str | None:
    incoming = framing.receive if isinstance(framing, Duplex) else framing
    # A Framer may give any id. A framing with none is often the first stage of a protocol that switches.
    if isinstance(incoming, Header | Fixed) and incoming.has_id:
        try:
            incoming._layout.checked("id", id)
        except (FramingError, TypeError) as error:
            return str(error)
    return None
