"""What a request asks for that cannot work on a local model."""

import logging

from gateway.chat.errors import GatewayError
from gateway.chat.trace import Trace

logger = logging.getLogger(__name__)


def left_out(trace: Trace, what: str, name: object) -> None:
    """The request still makes sense without it."""
    logger.warning(
        "request %s: left out the %s %r, which cannot work on a local model",
        trace.id,
        what,
        str(name)[:80],
    )
    trace.repairs.append("left_out")


def refusal(what: str, name: object, param: str) -> GatewayError:
    message = (
        f"The {what} {str(name)[:80]!r} cannot work on a local model. Send the request without it."
    )
    return GatewayError(400, message, code="unsupported", param=param)


def not_offered(field: str, fix: str) -> GatewayError:
    """For what has another way here."""
    return GatewayError(400, f"`{field}` is not supported. {fix}", code="unsupported", param=field)
