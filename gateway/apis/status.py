"""Routes that report on the gateway. None of them loads a model."""

from litestar import Response, get
from litestar.datastructures import State
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from backends.threads import in_background
from gateway.chat.errors import GatewayError
from gateway.chat.model import dialect_of
from gateway.chat.request import Json
from gateway.core import Gateway
from gateway.presets.model import Preset
from gateway.routing import policy


def status_of(gateway: Gateway, preset: Preset) -> Json:
    group = gateway.pool.group(preset.worker)
    status: Json = {"value": group.state.value}
    if group.state is policy.State.UNLOADING:
        status["value"] = "unloaded"  # the router has no such state
    if reason := preset.disabled or group.failure:
        status |= {"failed": True, "error": reason}
    if preset.disabled:
        status["value"] = "disabled"
    return status


def describe(gateway: Gateway, preset: Preset) -> Json:
    group = gateway.pool.group(preset.worker)
    return {
        "id": preset.name,
        "object": "model",
        "created": 0,
        "owned_by": "llama-gateway",
        "aliases": preset.aliases,
        "worker": preset.worker.id,
        "status": status_of(gateway, preset),
        "dialect": dialect_of(preset, group.info),
        "context_length": group.context_size or preset.worker.context_size,
    }


@get(["/v1/models", "/models"])
async def list_models(state: State) -> Json:
    gateway: Gateway = state.gateway
    # The first listing reads the header of each model file.
    models = await in_background(lambda: [describe(gateway, preset) for preset in gateway.catalog.presets.values()])
    return {"object": "list", "data": models} | ({"reload_error": gateway.watch.error} if gateway.watch.error else {})


@get("/v1/models/{name:path}")
async def show_model(state: State, name: str) -> Json:
    gateway: Gateway = state.gateway
    name = name.removeprefix("/")
    if preset := gateway.catalog.find(name):
        return await in_background(lambda: describe(gateway, preset))
    raise GatewayError(404, f"There is no model {name!r}. GET /v1/models lists them.", code="model_not_found")


@get(["/health", "/v1/health"], opt={"public": True})
async def health() -> Json:
    return {"status": "ok"}


@get("/metrics")
async def metrics(state: State) -> Response[bytes]:
    return Response(state.gateway.metrics.exposition(), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})


ROUTES = [list_models, show_model, health, metrics]
