"""What the middleware learns of a request, for the routes behind it."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote

from gateway.access.caller import Caller
from gateway.observe.trace import Trace

CONTEXT = "llama_gateway.context"
ABORT = "llama_gateway.abort"
"""A key that a server may put in the scope: a function that ends the connection at once."""
SURPLUS = "llama_gateway.surplus"
"""Another: true if the process has no open files to spare for this connection's work."""


@dataclass(slots=True)
class RequestContext:
    trace: Trace
    headers: dict[str, str]
    caller: Caller = field(default_factory=Caller)
    from_peer: bool = False
    vouched_digest: str = ""
    """The SHA-256 that the body must have, if another gateway has vouched for the request."""


def context_of(scope: Any) -> RequestContext:
    context: RequestContext = scope[CONTEXT]
    return context


def target_of(scope: Any) -> str:
    """The method, the path and the query, in a form that is the same on both ends of a hop."""
    return f"{scope['method']} {scope['path']}?{unquote(scope['query_string'])}"


def query_of(scope: Any, name: str) -> str:
    query: bytes = scope["query_string"]
    return dict(parse_qsl(query.decode("latin-1"))).get(name, "")
