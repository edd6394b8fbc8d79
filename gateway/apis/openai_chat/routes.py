"""OpenAI's chat completions."""

from litestar import post
from litestar.types import ASGIApp

from gateway.apis.openai_chat.decode import decode
from gateway.apis.openai_chat.encode import ChatEncoder
from gateway.apis.openai_chat.reasoning import reasoning_place, without_reasoning_events
from gateway.chat.events import fold
from gateway.turn.explain import explain
from gateway.turn.path import Turn
from gateway.web.responder import Responder, exchange


async def complete_chat(http: Responder) -> None:
    body = await http.read_request()
    turn = Turn(http.gateway, decode(body), http.caller, http.trace)
    place = reasoning_place(body, turn.request)
    include_usage = bool((body.get("stream_options") or {}).get("include_usage"))
    encoder = ChatEncoder(turn.request, http.trace, include_usage, reasoning_key=place)
    batches = turn.events()
    if place in ("inline", "hidden"):
        batches = without_reasoning_events(batches, inline=place == "inline")
    if turn.request.stream:
        await http.send_stream(encoder, batches)
    else:
        await http.send_json(
            encoder.whole(fold([event async for batch in batches for event in batch]))
        )


async def show_prompt(http: Responder) -> None:
    turn = Turn(http.gateway, decode(await http.read_request()), http.caller, http.trace)
    await http.send_json(await explain(http.gateway, turn))


@post(["/v1/chat/completions", "/chat/completions"])
async def chat_completions() -> ASGIApp:
    return exchange(complete_chat)


@post("/apply-template")
async def apply_template() -> ASGIApp:
    return exchange(show_prompt)


ROUTES = [chat_completions, apply_template]
