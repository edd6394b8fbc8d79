"""What the middleware learns of a request, for the routes behind it."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote

from gateway.access.caller import Caller
from gateway.observe.trace import Trace

CONTEXT = "llama_gateway.context"
ABORT = "llama_gateway.abort"
"""The scope's key for a function that ends the connection at once. Only our server sets it."""
OVER_LIMIT = "llama_gateway.over_limit"
"""The scope's key that is true if this connection is over the limit that open files allow."""


@dataclass(slots=True)
class RequestContext:
    trace: Trace
    headers: dict[str, str]
    caller: Caller = field(default_factory=Caller)
    from_peer: bool = False
    signed_digest: str = ""
    """The SHA-256 that the body must have, if another gateway passed the request on."""


def context_of(scope: Any) -> RequestContext:
    context: RequestContext = scope[CONTEXT]
    return context


def target_of(scope: Any) -> str:
    """The method, the path and the query, written alike by a gateway and its peer."""
    return f"{scope['method']} {scope['path']}?{unquote(scope['query_string'])}"


def query_of(scope: Any, name: str) -> str:
    query: bytes = scope["query_string"]
    return dict(parse_qsl(query.decode("latin-1"))).get(name, "")
