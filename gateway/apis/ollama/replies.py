"""/api/chat and /api/generate."""

from litestar import post
from litestar.di import NamedDependency

from backends.workers.worker import Worker
from gateway.apis.ollama.decode import ChatBody, GenerateBody, ReplyBody, decode
from gateway.apis.ollama.encode import OllamaEncoder
from gateway.apis.ollama.keep_alive import allowed_seconds, asks_to_unload, kept_alive
from gateway.apis.ollama.untemplated import untemplated
from gateway.apis.openai_chat.decode import refuse_hosted_tools
from gateway.chat.request import ChatRequest
from gateway.chat.unsupported import refusal
from gateway.models import Models
from gateway.observe.left_out import left_out
from gateway.observe.trace import Resolution
from gateway.presets.model import Preset
from gateway.routing.policy import State
from gateway.routing.pool import Pool
from gateway.turn.path import Turn
from gateway.web.fields import convert
from gateway.web.responder import Responder, responding


@post("/api/chat", summary="Ollama's chat, which can stream")
@responding
async def chat(
    http: NamedDependency[Responder],
    turn: NamedDependency[Turn],
    models: NamedDependency[Models],
    pool: NamedDependency[Pool],
) -> None:
    raw = await http.read_request()
    refuse_hosted_tools(raw)
    body = convert(raw, ChatBody)
    request = decode(raw, body, models.catalog, http.trace)
    encoder = _encoder(http, body, request)
    await http.relay(request, encoder)
    if not body.messages:
        reason = await _load_or_unload(http, turn, models, pool, body)
        await http.send_json(encoder.empty(reason, http.trace.resolution.answering_as(body.asked)))
        return
    with kept_alive(http, models, pool, body.keep_alive):
        await http.send_answer(encoder, turn.chat(request), request.stream)


@post("/api/generate", summary="Ollama's completion, which can stream")
@responding
async def generate(
    http: NamedDependency[Responder],
    turn: NamedDependency[Turn],
    models: NamedDependency[Models],
    pool: NamedDependency[Pool],
) -> None:
    raw = await http.read_request()
    body = convert(raw, GenerateBody)
    request = decode(raw, body, models.catalog, http.trace)
    encoder = _encoder(http, body, request)
    await http.relay(request, encoder)
    if body.template:
        raise refusal("field", "template", "template")
    if body.context:
        left_out(http.trace, "field", "context")
    if not (body.prompt or body.suffix or body.images):
        reason = await _load_or_unload(http, turn, models, pool, body)
        await http.send_json(encoder.empty(reason, http.trace.resolution.answering_as(body.asked)))
        return
    if body.raw or body.suffix:
        batches = turn.text(untemplated(body, request, http.trace))
    else:
        batches = turn.chat(request)
    with kept_alive(http, models, pool, body.keep_alive):
        await http.send_answer(encoder, batches, request.stream)


def _encoder(http: Responder, body: ReplyBody, request: ChatRequest) -> OllamaEncoder:
    is_chat = isinstance(body, ChatBody)
    return OllamaEncoder(body.asked, http.trace.began, is_chat, request.top_logprobs)


async def _load_or_unload(
    http: Responder, turn: Turn, models: Models, pool: Pool, body: ReplyBody
) -> str:
    """What a request with nothing to answer means to Ollama. Returns which of the two it was."""

    async def nothing(worker: Worker, preset: Preset) -> None:
        pass

    model = body.model_in(models.catalog)
    if not asks_to_unload(body.keep_alive):
        with kept_alive(http, models, pool, body.keep_alive):
            await turn.ask(model, nothing)
        return "load"
    preset = models.find(model, http.caller)
    http.trace.resolution = Resolution(preset.name)
    if allowed_seconds(http, 0) is not None and not preset.worker.pin:
        pool.keep_alive(preset.worker, 0)
        return "unload"
    return "unload" if models.deployment(preset).state is State.UNLOADED else "load"
