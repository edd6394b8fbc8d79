"""Completions, and llama-server's own questions, for the model that the request names."""

import msgspec
from litestar import get, post
from litestar.di import NamedDependency

from gateway.access.redaction import properties_for
from gateway.apis.plain import vectors
from gateway.apis.plain.decode import Body, decode
from gateway.apis.plain.encode import NativeEncoder, OpenAIEncoder
from gateway.chat.errors import bad_request
from gateway.chat.request import Json
from gateway.models import Models
from gateway.presets.model import Preset
from gateway.routing.policy import State
from gateway.routing.pool import Pool
from gateway.turn.path import Turn
from gateway.web.fields import convert
from gateway.web.openapi import shape
from gateway.web.responder import Responder, responding


@post(
    ["/v1/completions", "/completion", "/completions", "/infill"],
    summary="Complete a text, streamed or not",
)
@responding
async def complete(http: NamedDependency[Responder], turn: NamedDependency[Turn]) -> None:
    raw, route = await http.read_request(), http.trace.received.route
    body = convert(raw, Body)
    request = decode(raw, body, http.model, http.trace, infill=route == "/infill")
    kind = OpenAIEncoder if route.startswith("/v1/") else NativeEncoder
    encoder = kind(request, body, http.trace.id)
    await http.relay(encoder=encoder)
    await http.send_answer(encoder, turn.text(request), request.settings.stream)


@post(
    ["/tokenize", "/detokenize"],
    summary="Pass a body to the worker's tokenizer",
    opt=shape(Json, Json, query=("model", "autoload")),
)
@responding
async def tokens(
    http: NamedDependency[Responder], turn: NamedDependency[Turn], models: NamedDependency[Models]
) -> None:
    body = await http.read_request()
    await http.relay()
    await http.send_json(msgspec.Raw(await _ask_worker(http, turn, models, http.model, body)))


@get(
    "/props",
    summary="Read the properties of a worker, or of the gateway",
    opt=shape(None, Json, query=("model", "autoload")),
)
@responding
async def props(
    http: NamedDependency[Responder],
    turn: NamedDependency[Turn],
    models: NamedDependency[Models],
    pool: NamedDependency[Pool],
) -> None:
    if model := http.query("model"):
        answer = msgspec.json.decode(await _ask_worker(http, turn, models, model, None))
        await http.send_json(properties_for(http.caller, answer))
        return
    as_router = {
        "role": "router",
        "max_instances": pool.models_max,
        "models_autoload": True,
        "model_alias": "llama-gateway",
        "model_path": "none",
        "build_info": "llama-gateway",
        "default_generation_settings": {"params": None, "n_ctx": 0},
    }
    await http.send_json(as_router)


async def _ask_worker(
    http: Responder, turn: Turn, models: Models, model: str, body: Json | None
) -> bytes:
    """The worker's answer on the same route, which needs the model loaded and takes no slot."""

    def require_loaded(preset: Preset) -> None:
        if models.deployment(preset).state is not State.LOADED:
            raise bad_request("model is not loaded", "model")

    return await turn.ask(
        model,
        lambda worker, _: worker.connection.call_for_bytes(http.trace.received.route, body),
        before_lease=require_loaded if http.query("autoload") in ("false", "0") else None,
    )


ROUTES = [complete, tokens, props, *vectors.ROUTES]
