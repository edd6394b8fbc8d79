"""llama-server's own routes, passed to the worker of the model that the request names."""

from collections.abc import AsyncGenerator
from typing import Any

from litestar import get, post
from litestar.types import ASGIApp

from gateway.apis.plain import completions, vectors
from gateway.chat.errors import bad_request
from gateway.chat.request import Json
from gateway.presets.model import Preset
from gateway.routing.policy import State
from gateway.turn.retries import with_failover
from gateway.web.responder import Responder, exchange


async def ask_worker(http: Responder, model: object, path: str, body: Json | None) -> Any:
    """For a question that needs the model loaded and takes no slot."""
    pool = http.gateway.pool

    async def attempt(preset: Preset) -> AsyncGenerator[Any, None]:
        if (
            http.query("autoload") in ("false", "0")
            and pool.deployment(preset.worker).state is not State.LOADED
        ):
            raise bad_request("model is not loaded", "model")
        async with pool.lease(preset.worker, slot=False) as worker:
            yield await worker.connection.call(path, body)

    presets = http.gateway.resolve(str(model or ""), http.caller, http.trace)
    (answer,) = [
        answer async for answer in with_failover(presets, attempt, http.trace, streamed=False)
    ]
    return answer


async def relay_question(http: Responder) -> None:
    body = await http.read_request()
    await http.send_json(
        await ask_worker(http, body.get("model") or http.query("model"), http.trace.route, body)
    )


async def show_props(http: Responder) -> None:
    if model := http.query("model"):
        await http.send_json(await ask_worker(http, model, "/props", None))
        return
    router = {
        "role": "router",
        "max_instances": http.gateway.settings.models_max,
        "models_autoload": True,
    }
    placeholders = {
        "model_alias": "llama-gateway",
        "model_path": "none",
        "build_info": "llama-gateway",
    }
    await http.send_json(
        router | placeholders | {"default_generation_settings": {"params": None, "n_ctx": 0}}
    )


@post(["/tokenize", "/detokenize"])
async def tokens() -> ASGIApp:
    return exchange(relay_question)


@get("/props")
async def props() -> ASGIApp:
    return exchange(show_props)


@post(["/v1/completions", "/completion", "/completions", "/infill"])
async def complete() -> ASGIApp:
    return exchange(completions.complete)


@post("/v1/embeddings")
async def openai_embeddings() -> ASGIApp:
    return exchange(vectors.openai_embeddings)


@post(["/embedding", "/embeddings"])
async def native_embeddings() -> ASGIApp:
    return exchange(vectors.native_embeddings)


@post(["/v1/rerank", "/v1/reranking", "/rerank", "/reranking"])
async def rerank() -> ASGIApp:
    return exchange(vectors.rerank)


ROUTES = [tokens, props, complete, openai_embeddings, native_embeddings, rerank]
