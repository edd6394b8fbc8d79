"""OpenAI's chat completions."""

from litestar import post
from litestar.types import ASGIApp

from gateway.apis.exchange import Exchange, exchange
from gateway.apis.openai_chat.decode import decode
from gateway.apis.openai_chat.encode import ChatEncoder
from gateway.chat.events import fold
from gateway.chat.turn import run_turn


async def complete_chat(http: Exchange) -> None:
    body = await http.read_json()
    request = decode(body)
    encoder = ChatEncoder(request, http.trace, bool((body.get("stream_options") or {}).get("include_usage")))
    batches = run_turn(http.gateway, request, http.trace)
    if request.stream:
        await http.send_stream(encoder, batches)
    else:
        await http.send_json(encoder.whole(fold([event async for batch in batches for event in batch])))


@post(["/v1/chat/completions", "/chat/completions"])
async def chat_completions() -> ASGIApp:
    return exchange(complete_chat)


ROUTES = [chat_completions]
