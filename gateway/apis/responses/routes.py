"""OpenAI's Responses."""

import msgspec
from litestar import post
from litestar.di import NamedDependency

from gateway.access.caller import Caller
from gateway.apis.responses.decode import Body, decode
from gateway.apis.responses.encode import ResponseEncoder
from gateway.apis.responses.tools import Toolbox
from gateway.chat.errors import GatewayError
from gateway.chat.request import Json
from gateway.cluster.cluster import Cluster
from gateway.store.state import SharedState
from gateway.turn.path import Turn
from gateway.web.fields import convert
from gateway.web.responder import Responder, responding

KEPT_SECONDS = 3600


@post(["/v1/responses", "/responses"], summary="OpenAI's Responses, which can stream")
@responding
async def responses(
    http: NamedDependency[Responder], turn: NamedDependency[Turn], cluster: NamedDependency[Cluster]
) -> None:
    raw = await http.read_request()
    body = convert(raw, Body)
    earlier = await _earlier_items(cluster.store, http.caller, body.previous_response_id)
    items = [*earlier, *body.items]
    toolbox = Toolbox(body.tools or [], http.trace)
    request = decode(raw, body, items, toolbox, http.trace)
    encoder = ResponseEncoder(raw, toolbox, http.trace.id)
    await http.relay(request, encoder)

    async def store() -> None:
        if body.store is not False:
            conversation = msgspec.json.encode([*items, *encoder.output])
            await cluster.store.put(_key(http.caller, encoder.id), conversation, KEPT_SECONDS)

    try:
        await http.send_answer(encoder, turn.chat(request), request.stream, store)
    except GatewayError as error:
        # Codex compacts on this as an event, and not as a status.
        if request.stream and error.code == "context_length_exceeded":
            await http.stream(encoder.opening())
        raise


async def _earlier_items(store: SharedState, caller: Caller, response_id: str | None) -> list[Json]:
    if not response_id:
        return []
    if stored := await store.get(_key(caller, response_id)):
        return msgspec.json.decode(stored, type=list[Json])
    message = (
        f"Previous response {response_id[:80]!r} not found. "
        "It may have expired: send the whole conversation."
    )
    raise GatewayError(
        400, message, code="previous_response_not_found", param="previous_response_id"
    )


def _key(caller: Caller, response_id: str) -> str:
    return f"response:{caller.id}:{response_id[:80]}"


ROUTES = [responses]
