"""/api/chat and /api/generate."""

from contextlib import aclosing

from backends.workers.worker import Worker
from gateway.apis.fields import convert
from gateway.apis.ollama.decode import ChatBody, GenerateBody, ReplyBody, decode
from gateway.apis.ollama.encode import OllamaEncoder
from gateway.apis.ollama.keep_alive import allowed_seconds, kept_alive, seconds_of
from gateway.apis.plain.generate import Job, generate
from gateway.apis.plain.lease import answer_from_worker
from gateway.apis.unsupported import left_out, refusal
from gateway.chat.errors import bad_request
from gateway.chat.events import Event, Logprobs, Text, fold
from gateway.chat.limits import check_size
from gateway.chat.request import ChatRequest
from gateway.routing.policy import State
from gateway.turn.path import Batches, Turn
from gateway.web.responder import Responder


async def chat(http: Responder) -> None:
    raw = await http.read_request()
    body = convert(raw, ChatBody)
    request = decode(raw, body, http.gateway.catalog, http.trace)
    if body.messages:
        await _send(
            http, body, request, Turn(http.gateway, request, http.caller, http.trace).events()
        )
    else:
        await load_or_unload(http, body)


async def generate_text(http: Responder) -> None:
    raw = await http.read_request()
    body = convert(raw, GenerateBody)
    request = decode(raw, body, http.gateway.catalog, http.trace)
    if body.template:
        raise refusal("field", "template", "template")
    if body.context:
        left_out(http.trace, "field", "context")
    if not (body.prompt or body.suffix or body.images):
        await load_or_unload(http, body)
    elif body.raw or body.suffix:
        await _send(http, body, request, _untemplated(http, body, request))
    else:
        await _send(
            http, body, request, Turn(http.gateway, request, http.caller, http.trace).events()
        )


async def _send(http: Responder, body: ReplyBody, request: ChatRequest, batches: Batches) -> None:
    encoder = OllamaEncoder(
        body.asked, http.trace, isinstance(body, ChatBody), request.top_logprobs
    )
    with kept_alive(http, body.keep_alive):
        if request.stream:
            await http.send_stream(encoder, batches)
        else:
            (reply,) = fold([event async for batch in batches for event in batch])
            await http.send_json(encoder.whole(reply))


async def _untemplated(http: Responder, body: GenerateBody, request: ChatRequest) -> Batches:
    check_size(request)
    if body.images:
        raise bad_request("`images` cannot be used with `raw` or `suffix`.", "images")
    if body.system:
        left_out(http.trace, "field", "system")
    fields = request.fields | {
        "n_predict": request.max_tokens,
        "stop": request.stop,
        "json_schema": request.schema,
    }
    if request.top_logprobs is not None:
        fields["n_probs"] = max(request.top_logprobs, 1)
    if body.suffix:
        fields |= {"input_prefix": body.prompt or "", "input_suffix": body.suffix}
    path, prompt = ("/infill", "") if body.suffix else ("/completion", body.prompt)
    async with aclosing(
        generate(http, Job(request.model, path, [prompt], fields, request.stream))
    ) as batches:
        async for chunks in batches:
            events: list[Event] = [
                Text(chunk["content"]) for chunk in chunks if chunk.get("content")
            ]
            yield events + [
                Logprobs(tokens)
                for chunk in chunks
                if (tokens := chunk.get("completion_probabilities"))
            ]
    yield [http.trace.finishes[-1]]


async def load(http: Responder, model: str) -> None:
    async def nothing(_: Worker) -> None:
        pass

    await answer_from_worker(http, model, nothing, slot=False)


async def load_or_unload(http: Responder, body: ReplyBody) -> None:
    """What a request with nothing to answer means to Ollama."""
    pool, model, reason = http.gateway.pool, body.model_in(http.gateway.catalog), "load"
    if body.keep_alive is None or body.keep_alive == "" or seconds_of(body.keep_alive):
        with kept_alive(http, body.keep_alive):
            await load(http, model)
    else:
        preset = http.gateway.find(model, http.caller)
        http.trace.model = preset.name
        allowed = allowed_seconds(http, 0) is not None and not preset.worker.pin
        if allowed:
            pool.keep_alive(preset.worker, 0)
        if allowed or pool.deployment(preset.worker).state is State.UNLOADED:
            reason = "unload"
    encoder = OllamaEncoder(body.asked, http.trace, isinstance(body, ChatBody))
    await http.send_json(encoder.empty(reason))
