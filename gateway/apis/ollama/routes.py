"""Ollama's API."""

from litestar import get, post, route
from litestar.datastructures import State
from litestar.enums import HttpMethod
from litestar.types import ASGIApp, Scope

from backends.threads import in_background
from gateway.apis.fields import convert
from gateway.apis.ollama import models, replies
from gateway.apis.ollama.decode import Named
from gateway.apis.ollama.embed import embed_texts
from gateway.chat.errors import GatewayError
from gateway.chat.request import Json
from gateway.core import Gateway
from gateway.presets.model import Preset
from gateway.routing import policy
from gateway.routing.deployment import Deployment
from gateway.web.middleware import context_of
from gateway.web.responder import Responder, exchange

# Clients switch features on by Ollama's version, so this is one that has all that we serve.
API_VERSION = "0.12.11"
MANAGEMENT = [
    "/api/pull",
    "/api/push",
    "/api/create",
    "/api/copy",
    "/api/delete",
    "/api/blobs/{digest:str}",
]


def _usable(gateway: Gateway, scope: Scope) -> tuple[list[tuple[Preset, Deployment]], list[Json]]:
    """The caller's models: those here, and those that only other nodes have."""
    may_use = context_of(scope).caller.may_use
    presets = [
        preset
        for preset in gateway.catalog.presets.values()
        if may_use(preset.name) and not preset.disabled
    ]
    remote = [model for model in gateway.cluster.remote_models() if may_use(model["id"])]
    return [(preset, gateway.pool.deployment(preset.worker)) for preset in presets], remote


async def show_model(http: Responder) -> None:
    gateway = http.gateway
    name = convert(await http.read_json(), Named).model_in(gateway.catalog)
    if remote := [model for model in _usable(gateway, http.scope)[1] if model["id"] == name]:
        await http.send_json(models.shown_remote(remote[0]))
        return
    preset = gateway.find(name, http.caller)
    deployment = gateway.pool.deployment(preset.worker)
    await http.send_json(await in_background(lambda: models.shown(preset, deployment)))


async def refuse_management(http: Responder) -> None:
    name = http.scope["path"].split("/")[2]
    message = f"/api/{name} is not supported. Models come from the preset file, and `llama-gateway pull` fetches them."
    raise GatewayError(400, message, code="unsupported")


@post("/api/chat")
async def chat() -> ASGIApp:
    return exchange(replies.chat)


@post("/api/generate")
async def generate() -> ASGIApp:
    return exchange(replies.generate_text)


@post(["/api/embed", "/api/embeddings"])
async def embed() -> ASGIApp:
    return exchange(embed_texts)


@post("/api/show")
async def show() -> ASGIApp:
    return exchange(show_model)


@get("/api/tags")
async def tags(state: State, scope: Scope) -> Json:
    own, remote = _usable(state.gateway, scope)
    entries = await in_background(lambda: [models.tag(*model) for model in own])
    return {"models": entries + [models.listing(model["id"]) for model in remote]}


@get("/api/ps")
async def running(state: State, scope: Scope) -> Json:
    loaded = [
        (preset, deployment)
        for preset, deployment in _usable(state.gateway, scope)[0]
        if deployment.state is policy.State.LOADED
    ]
    return {"models": await in_background(lambda: [models.running(*model) for model in loaded])}


@get("/api/version")
async def version() -> Json:
    return {"version": API_VERSION}


@route(MANAGEMENT, http_method=[HttpMethod.POST, HttpMethod.DELETE], status_code=200)
async def manage() -> ASGIApp:
    return exchange(refuse_management)


ROUTES = [chat, generate, embed, show, tags, running, version, manage]
