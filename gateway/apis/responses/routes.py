"""OpenAI's Responses."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec
from litestar import post
from litestar.types import ASGIApp

from gateway.apis.fields import convert
from gateway.apis.responses.decode import Body, decode
from gateway.apis.responses.encode import ResponseEncoder
from gateway.apis.responses.tools import Toolbox
from gateway.chat.errors import GatewayError
from gateway.chat.events import Event
from gateway.chat.request import Json
from gateway.turn.path import Turn
from gateway.web.responder import Responder, exchange

KEPT_SECONDS = 3600


async def create_response(http: Responder) -> None:
    raw, trace = await http.read_request(), http.trace
    body = convert(raw, Body)
    items = [*await _earlier_items(http, body.previous_response_id), *body.items]
    toolbox = Toolbox(body.tools or [], trace)
    turn = Turn(http.gateway, decode(raw, body, items, toolbox, trace), http.caller, trace)
    encoder = ResponseEncoder(raw, toolbox, trace)

    async def batches() -> AsyncGenerator[list[Event], None]:
        async with aclosing(turn.events()) as events:
            async for batch in events:
                yield batch
        # Before the last event, on which a client may at once send its next request.
        if body.store is not False:
            conversation = msgspec.json.encode([*items, *encoder.output])
            await http.gateway.cluster.state.put(_key(http, encoder.id), conversation, KEPT_SECONDS)

    if not body.stream:
        async for batch in batches():
            encoder.encode(batch)
        await http.send_json(encoder.response())
        return
    try:
        await http.send_stream(encoder, batches())
    except GatewayError as error:
        # Codex compacts on this as an event, and not as a status.
        if error.code == "context_length_exceeded":
            await http.write(await http.open_stream(encoder))
        raise


async def _earlier_items(http: Responder, response_id: str | None) -> list[Json]:
    if not response_id:
        return []
    if stored := await http.gateway.cluster.state.get(_key(http, response_id)):
        return msgspec.json.decode(stored, type=list[Json])
    message = f"Previous response {response_id[:80]!r} not found. It may have expired: send the whole conversation."
    raise GatewayError(
        400, message, code="previous_response_not_found", param="previous_response_id"
    )


def _key(http: Responder, response_id: str) -> str:
    return f"response:{http.caller.id}:{response_id[:80]}"


@post(["/v1/responses", "/responses"])
async def responses() -> ASGIApp:
    return exchange(create_response)


ROUTES = [responses]
