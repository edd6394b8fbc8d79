"""What a request asks for that cannot work on a local model."""

from collections.abc import Iterable
from typing import Any

from gateway.chat.errors import GatewayError
from gateway.chat.request import Json

BOOKKEEPING = (
    *("metadata", "user", "safety_identifier", "service_tier", "stream_options"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "cache_control"),
)
"""Fields of OpenAI's and Anthropic's APIs that have no bearing on an answer."""
_IDLE_VALUES = {
    "verbosity": "medium",
    "truncation": "disabled",
    "mode": "standard",
    "context": "auto",
}


def asked_for(body: Json, names: Iterable[str]) -> list[str]:
    """The names, such as `text.verbosity`, whose values ask for more than the default."""
    return [name for name in names if _asks_for_something(body, name.split("."))]


def _asks_for_something(value: Any, path: list[str]) -> bool:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    # An empty object switches a feature on with its default settings.
    return value == {} or (bool(value) and value != _IDLE_VALUES.get(path[-1]))


def refuse_fields(body: Json, names: Iterable[str]) -> None:
    for name in asked_for(body, names):
        raise refusal("field", name, name)


def refusal(what: str, name: object, param: str) -> GatewayError:
    message = (
        f"The {what} {str(name)[:80]!r} cannot work on a local model. Send the request without it."
    )
    return GatewayError(400, message, code="unsupported", param=param)


def only_hosted_tool(name: object, param: str) -> GatewayError:
    """Left without the tool, a model would invent its results."""
    message = (
        f"The tool {str(name)[:80]!r} runs only at a hosted provider, and the request has no other "
        "tool. Send the request without it, or with a function that the client runs."
    )
    return GatewayError(400, message, code="unsupported", param=param)


def not_offered(field: str, fix: str) -> GatewayError:
    """The error for a field whose purpose can be met in another way here."""
    return GatewayError(400, f"`{field}` is not supported. {fix}", code="unsupported", param=field)
