"""Routes that report on the gateway. None of them loads a model."""

from litestar import Response, get
from litestar.datastructures import State
from litestar.types import Scope
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from backends.threads import in_background
from gateway.access.caller import Caller
from gateway.chat.request import Json
from gateway.core import Gateway
from gateway.presets.model import Preset
from gateway.routing import policy
from gateway.turn.model_text import dialect_of
from gateway.web.middleware import context_of


def status_of(gateway: Gateway, preset: Preset) -> Json:
    deployment = gateway.pool.deployment(preset.worker)
    status: Json = {"value": deployment.state.value}
    if deployment.state is policy.State.UNLOADING:
        status["value"] = "unloaded"  # the router has no such state
    if reason := preset.disabled or deployment.failure:
        status |= {"failed": True, "error": reason}
    if preset.disabled:
        status["value"] = "disabled"
    return status


def describe(gateway: Gateway, preset: Preset) -> Json:
    deployment = gateway.pool.deployment(preset.worker)
    return {
        "id": preset.name,
        "object": "model",
        "created": 0,
        "owned_by": "llama-gateway",
        "aliases": preset.aliases,
        "worker": preset.worker.id,
        "status": status_of(gateway, preset),
        "dialect": dialect_of(preset, deployment.info),
        "context_length": deployment.context_size or preset.worker.context_size,
    }


async def models_for(gateway: Gateway, caller: Caller) -> list[Json]:
    presets = [preset for name, preset in gateway.catalog.presets.items() if caller.may_use(name)]
    # The first listing reads the header of each model file.
    own = await in_background(lambda: [describe(gateway, preset) for preset in presets])
    return own + [model for model in gateway.cluster.remote_models() if caller.may_use(model["id"])]


@get(["/v1/models", "/models"])
async def list_models(state: State, scope: Scope) -> Json:
    gateway: Gateway = state.gateway
    listing = {"object": "list", "data": await models_for(gateway, context_of(scope).caller)}
    return listing | ({"reload_error": gateway.watch.error} if gateway.watch.error else {})


@get("/v1/models/{name:path}")
async def show_model(state: State, scope: Scope) -> Json:
    gateway: Gateway = state.gateway
    name, caller = scope["path_params"]["name"].removeprefix("/"), context_of(scope).caller
    if remote := [
        model
        for model in gateway.cluster.remote_models()
        if model["id"] == name and caller.may_use(name)
    ]:
        return remote[0]
    preset = gateway.find(name, caller)
    return await in_background(lambda: describe(gateway, preset))


@get(["/health", "/v1/health"], opt={"public": True})
async def health() -> Json:
    return {"status": "ok"}


@get("/metrics")
async def metrics(state: State) -> Response[bytes]:
    return Response(
        state.gateway.metrics.exposition(), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4}
    )


ROUTES = [list_models, show_model, health, metrics]
