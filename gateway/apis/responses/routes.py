"""OpenAI's Responses."""

from typing import Literal, TypedDict

from litestar import delete, get, post
from litestar.di import NamedDependency
from litestar.params import FromPath, FromQuery

from gateway.access.caller import Caller
from gateway.apis.responses.codex import codex_models
from gateway.apis.responses.compaction import TRIGGER, kept_items, summarize, without_compacted
from gateway.apis.responses.decode import Body, decode
from gateway.apis.responses.encode import CompactedEncoder, CompactionEncoder, ResponseEncoder
from gateway.apis.responses.input_items import listed_items, page_of
from gateway.apis.responses.stored import StoredResponses
from gateway.apis.responses.tools import Toolbox, tools_of
from gateway.chat.errors import GatewayError
from gateway.chat.request import ChatRequest, Json
from gateway.chat.unsupported import not_offered
from gateway.cluster.cluster import Cluster
from gateway.observe.trace import Trace
from gateway.turn.explain import count_tokens
from gateway.turn.path import Turn
from gateway.web.fields import convert
from gateway.web.openapi import shape
from gateway.web.responder import Responder, responding
from gateway.web.side_requests import as_labelled

ONE_RESPONSE = ["/v1/responses/{id:str}", "/responses/{id:str}"]


class InputTokens(TypedDict):
    object: Literal["response.input_tokens"]
    input_tokens: int


class DeletedResponse(TypedDict):
    id: str
    object: Literal["response"]
    deleted: bool


@post(["/v1/responses", "/responses"], summary="OpenAI's Responses, which can stream")
@responding
async def responses(
    http: NamedDependency[Responder], turn: NamedDependency[Turn], cluster: NamedDependency[Cluster]
) -> None:
    raw, stored = await http.read_request(), StoredResponses(cluster.store, http.caller)
    request, items, toolbox = await _decode(raw, stored, http.trace, turn)
    request = as_labelled(request, http.headers, http.trace)
    compacts = bool(items) and items[-1].get("type") == TRIGGER
    encoder = (CompactionEncoder if compacts else ResponseEncoder)(raw, toolbox, http.trace.id)
    await http.relay(request, encoder)

    async def store() -> None:
        if raw.get("store") is not False:
            await stored.save(encoder.response(), items)

    try:
        batches = summarize(turn.chat, request, http.trace) if compacts else turn.chat(request)
        await http.send_answer(encoder, batches, request.stream, store)
    except GatewayError as error:
        # Codex compacts its history only if this error comes as an event in a stream.
        if request.stream and error.code == "context_length_exceeded":
            await http.stream(encoder.opening())
        raise


@get(["/v1/responses", "/responses"], summary="Tell a WebSocket client to use HTTP, with a 426")
async def no_websocket() -> None:
    # Codex turns to HTTP at once after a 426, and tries seven times after any other status.
    message = "Responses are not served over a WebSocket or to a GET. Send a POST."
    raise GatewayError(426, message, code="unsupported")


@post(["/v1/responses/compact", "/responses/compact"], summary="Replace a history with a summary")
@responding
async def compact(
    http: NamedDependency[Responder], turn: NamedDependency[Turn], cluster: NamedDependency[Cluster]
) -> None:
    raw, stored = await http.read_request(), StoredResponses(cluster.store, http.caller)
    request, items, toolbox = await _decode(raw, stored, http.trace, turn)
    await http.relay(request)
    kept = listed_items(kept_items(items), http.trace.id)
    encoder = CompactedEncoder(raw, toolbox, http.trace.id, kept)
    await http.send_answer(encoder, summarize(turn.chat, request, http.trace), streamed=False)


@post(
    ["/v1/responses/input_tokens", "/responses/input_tokens"],
    summary="Count the tokens of a response's input",
    opt=shape(None, InputTokens),
)
@responding
async def input_tokens(
    http: NamedDependency[Responder], turn: NamedDependency[Turn], cluster: NamedDependency[Cluster]
) -> None:
    raw, stored = await http.read_request(), StoredResponses(cluster.store, http.caller)
    request, _, _ = await _decode(raw, stored, http.trace, turn)
    await http.relay(request)
    count = await count_tokens(turn, request)
    await http.send_json(InputTokens(object="response.input_tokens", input_tokens=count))


@get(ONE_RESPONSE, summary="Fetch a stored response")
async def show_response(
    cluster: NamedDependency[Cluster],
    caller: NamedDependency[Caller],
    id: FromPath[str],
    stream: FromQuery[bool] = False,
) -> Json:
    if stream:
        raise not_offered("stream", "A stored response can only be fetched whole.")
    return await StoredResponses(cluster.store, caller).response(id)


@get([f"{path}/input_items" for path in ONE_RESPONSE], summary="List a stored response's input")
async def input_items(
    cluster: NamedDependency[Cluster],
    caller: NamedDependency[Caller],
    id: FromPath[str],
    order: FromQuery[Literal["asc", "desc"]] = "desc",
    after: FromQuery[str] = "",
    limit: FromQuery[int] = 20,
) -> Json:
    items = await StoredResponses(cluster.store, caller).input_items(id)
    return page_of(items, id, order, after, limit)


@delete(ONE_RESPONSE, status_code=200, summary="Delete a stored response")
async def delete_response(
    cluster: NamedDependency[Cluster], caller: NamedDependency[Caller], id: FromPath[str]
) -> DeletedResponse:
    await StoredResponses(cluster.store, caller).delete(id)
    return {"id": id, "object": "response", "deleted": True}


async def _decode(
    raw: Json, stored: StoredResponses, trace: Trace, turn: Turn
) -> tuple[ChatRequest, list[Json], Toolbox]:
    """The request, with the items of its whole conversation and the tools that it may call."""
    body = convert(raw, Body)
    items = without_compacted(await stored.conversation(body.previous_response_id, body.items))
    first, gained = tools_of(body.tools or [], items)
    toolbox = Toolbox(first, trace, gained, turn.can_search_web)
    return decode(raw, body, items, toolbox, trace), items, toolbox


ROUTES = [
    responses,
    no_websocket,
    compact,
    input_tokens,
    show_response,
    input_items,
    delete_response,
    codex_models,
]
