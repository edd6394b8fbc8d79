"""Anthropic's Messages."""

from typing import TypedDict

from litestar import post
from litestar.di import NamedDependency

from gateway.apis.anthropic.decode import Body, decode
from gateway.apis.anthropic.encode import MessageEncoder
from gateway.turn.explain import count_tokens
from gateway.turn.path import Turn
from gateway.web.openapi import shape
from gateway.web.responder import Responder, responding
from gateway.web.side_requests import as_labelled


class TokenCount(TypedDict):
    input_tokens: int


@post("/v1/messages", summary="Anthropic's Messages, which can stream")
@responding
async def messages(http: NamedDependency[Responder], turn: NamedDependency[Turn]) -> None:
    request = decode(await http.read_request(), http.trace, turn.can_search_web)
    request = as_labelled(request, http.headers, http.trace)
    encoder = MessageEncoder(request.model, http.trace.id)
    await http.relay(request, encoder)
    await http.send_answer(encoder, turn.chat(request), request.stream)


@post("/v1/messages/count_tokens", summary="Count a prompt's tokens", opt=shape(Body, TokenCount))
@responding
async def messages_count_tokens(
    http: NamedDependency[Responder], turn: NamedDependency[Turn]
) -> None:
    request = decode(await http.read_request(), http.trace, turn.can_search_web)
    await http.relay(request)
    await http.send_json(TokenCount(input_tokens=await count_tokens(turn, request)))


ROUTES = [messages, messages_count_tokens]
