"""Warns of the parts of a request that cannot work on a local model, and are left out."""

import logging
from collections.abc import Collection, Iterable

from gateway.chat.request import Json
from gateway.chat.unsupported import BOOKKEEPING, asked_for
from gateway.observe.trace import Trace

logger = logging.getLogger(__name__)


def leave_out_unread(body: Json, read: Collection[str], inner: Iterable[str], trace: Trace) -> None:
    """Warn of each field that is not `read`, and of the `inner` ones of those that are.

    A field that an API gains later is thus never ignored in silence.
    """
    unread = [name for name in body if name not in read and name not in BOOKKEEPING]
    if names := asked_for(body, [*unread, *inner]):
        left_out(trace, "field" if len(names) == 1 else "fields", ", ".join(names))


def left_out(trace: Trace, what: str, name: object) -> None:
    """The request still makes sense without it."""
    logger.warning(
        "request %s: left out the %s %r, which cannot work on a local model",
        trace.id,
        what,
        str(name)[:400],
    )
    trace.repairs.append("left_out")
