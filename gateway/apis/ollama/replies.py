"""/api/chat and /api/generate."""

from dataclasses import replace

from litestar import post
from litestar.di import NamedDependency

from backends.workers.worker import Worker
from gateway.apis.ollama.decode import ChatBody, GenerateBody, ReplyBody, decode
from gateway.apis.ollama.encode import OllamaEncoder
from gateway.apis.ollama.keep_alive import allowed_seconds, asks_to_unload, kept_alive
from gateway.apis.openai_chat.decode import refuse_hosted_tools
from gateway.chat.errors import bad_request
from gateway.chat.request import ChatRequest
from gateway.chat.unsupported import refusal
from gateway.dialects.plain import TextRequest
from gateway.models import Models
from gateway.observe.left_out import left_out
from gateway.observe.trace import Resolution, Trace
from gateway.presets.model import Preset
from gateway.routing.policy import State
from gateway.routing.pool import Pool
from gateway.turn.answer import Batches
from gateway.turn.path import Turn
from gateway.web.fields import convert
from gateway.web.responder import Responder, responding


@post(["/api/chat", "/api/generate"], summary="Ollama's chat and completion, which can stream")
@responding
async def reply(
    http: NamedDependency[Responder],
    turn: NamedDependency[Turn],
    models: NamedDependency[Models],
    pool: NamedDependency[Pool],
) -> None:
    raw, is_chat = await http.read_request(), http.trace.received.route == "/api/chat"
    if is_chat:
        refuse_hosted_tools(raw)
    body = convert(raw, ChatBody) if is_chat else convert(raw, GenerateBody)
    request = decode(raw, body, models.catalog, http.trace)
    conversation = body.conversation() if isinstance(body, GenerateBody) else None
    encoder = OllamaEncoder(
        body.asked, http.trace.began, is_chat, request.top_logprobs, conversation
    )
    await http.relay(request, encoder)
    if isinstance(body, GenerateBody):
        batches = _generate(turn, body, request, http.trace)
    else:
        batches = turn.chat(request) if body.messages else None
    if batches is None:
        reason = await _load_or_unload(http, turn, models, pool, body)
        await http.send_json(encoder.empty(reason, http.trace.resolution.answering_as(body.asked)))
        return
    with kept_alive(http, models, pool, body.keep_alive):
        await http.send_answer(encoder, batches, request.stream)


def _generate(turn: Turn, body: GenerateBody, request: ChatRequest, trace: Trace) -> Batches | None:
    """None if there is nothing to answer."""
    if body.template:
        raise refusal("field", "template", "template")
    if not (body.prompt or body.suffix or body.images):
        return None
    if body.raw or body.suffix:
        return turn.text(_untemplated(body, request, trace))
    return turn.chat(request)


def _untemplated(body: GenerateBody, request: ChatRequest, trace: Trace) -> TextRequest:
    for field in ("images", "context"):
        if getattr(body, field):
            raise bad_request(f"`{field}` cannot be used with `raw` or `suffix`.", field)
    if body.system and body.raw:
        raise bad_request("`system` cannot be used with `raw`. Put it in the prompt.", "system")
    if body.system:  # Ollama too has no place for it around a suffix.
        left_out(trace, "field", "system")
    settings = replace(request, messages=[])
    if not body.suffix:
        return TextRequest(settings, "/completion", [body.prompt])
    around = {"input_prefix": body.prompt or "", "input_suffix": body.suffix}
    return TextRequest(replace(settings, fields=settings.fields | around), "/infill", [""])


async def _load_or_unload(
    http: Responder, turn: Turn, models: Models, pool: Pool, body: ReplyBody
) -> str:
    """To Ollama, a request with no prompt loads or unloads its model. Returns `done_reason`."""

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
