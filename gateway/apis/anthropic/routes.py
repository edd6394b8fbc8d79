"""Anthropic's Messages."""

from litestar import post
from litestar.types import ASGIApp

from gateway.apis.anthropic.decode import decode
from gateway.apis.anthropic.encode import MessageEncoder
from gateway.chat.events import fold
from gateway.turn.explain import count_tokens
from gateway.turn.path import Turn
from gateway.web.responder import Responder, exchange


async def _turn(http: Responder) -> Turn:
    return Turn(
        http.gateway, decode(await http.read_request(), http.trace), http.caller, http.trace
    )


async def create_message(http: Responder) -> None:
    turn = await _turn(http)
    encoder = MessageEncoder(turn.request.model, http.trace)
    if turn.request.stream:
        await http.send_stream(encoder, turn.events())
    else:
        await http.send_json(
            encoder.whole(fold([event async for batch in turn.events() for event in batch])[0])
        )


async def count(http: Responder) -> None:
    await http.send_json({"input_tokens": await count_tokens(http.gateway, await _turn(http))})


@post("/v1/messages")
async def messages() -> ASGIApp:
    return exchange(create_message)


@post("/v1/messages/count_tokens")
async def messages_count_tokens() -> ASGIApp:
    return exchange(count)


ROUTES = [messages, messages_count_tokens]
