"""OpenAI's chat completions."""

from contextlib import nullcontext

from litestar import post
from litestar.di import NamedDependency

from gateway.apis.openai_chat.decode import Body, decode
from gateway.apis.openai_chat.encode import ChatEncoder
from gateway.apis.openai_chat.reasoning import with_reasoning_placed
from gateway.turn.explain import Explanation, explain
from gateway.turn.path import Turn
from gateway.web.openapi import shape
from gateway.web.progress import reporting_progress
from gateway.web.responder import Responder, responding


@post(["/v1/chat/completions", "/chat/completions"], summary="OpenAI's chat, which can stream")
@responding
async def chat_completions(http: NamedDependency[Responder], turn: NamedDependency[Turn]) -> None:
    body = await http.read_request()
    request = decode(body)
    include_usage = bool((body.get("stream_options") or {}).get("include_usage"))
    encoder = ChatEncoder(request, http.trace.id, include_usage)
    await http.relay(request, encoder)
    batches = with_reasoning_placed(turn.chat(request), body, http.trace.capture)
    wants_progress = request.stream and body.get("return_progress")
    with reporting_progress(http, encoder.progress) if wants_progress else nullcontext():
        await http.send_answer(encoder, batches, request.stream)


@post("/apply-template", summary="Show a chat's exact prompt", opt=shape(Body, Explanation))
@responding
async def apply_template(http: NamedDependency[Responder], turn: NamedDependency[Turn]) -> None:
    request = decode(await http.read_request())
    await http.relay(request)
    await http.send_json(await explain(turn, request))


ROUTES = [chat_completions, apply_template]
