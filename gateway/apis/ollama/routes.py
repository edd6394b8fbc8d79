"""Ollama's API: its listings here, and the routes that use a model beside them."""

from typing import TypeVar

from litestar import get, post, route
from litestar.di import NamedDependency
from litestar.enums import HttpMethod
from litestar.types import Scope

from backends.threads import in_background
from gateway.access.caller import Caller
from gateway.access.redaction import properties_for
from gateway.apis.ollama import describe
from gateway.apis.ollama.answers import RunningModels, Shown, Tag, Tags, Version
from gateway.apis.ollama.decode import Named
from gateway.apis.ollama.embed import embed_texts
from gateway.apis.ollama.pull import pull
from gateway.apis.ollama.replies import reply
from gateway.chat.errors import GatewayError
from gateway.cluster.cluster import Cluster
from gateway.models import Models
from gateway.presets.model import Preset
from gateway.presets.watch import LISTING_SECONDS, PresetWatch
from gateway.routing.deployment import Deployment
from gateway.routing.policy import State
from gateway.web.fields import convert
from gateway.web.openapi import shape
from gateway.web.responder import Responder, responding

# Clients switch features on by Ollama's version, so this is one that has all that we serve.
API_VERSION = "0.14.0"
MANAGEMENT = [f"/api/{name}" for name in ("push", "create", "copy", "delete", "blobs/{digest:str}")]
Entry = TypeVar("Entry", bound=Tag)


@post("/api/show", summary="Show a model, as Ollama does", opt=shape(Named, Shown))
@responding
async def show(
    http: NamedDependency[Responder],
    models: NamedDependency[Models],
    cluster: NamedDependency[Cluster],
) -> None:
    name = convert(await http.read_json(), Named).model_in(models.catalog)
    if remote := cluster.remote_model(name, http.caller):
        await http.send_json(describe.shown_remote(remote))
        return
    preset = models.find(name, http.caller)
    deployment = models.deployment(preset)
    shown = await in_background(
        lambda: describe.shown(preset, deployment, models.abilities(preset))
    )
    shown["model_info"] = properties_for(http.caller, shown["model_info"])
    await http.send_json(shown)


@get("/api/tags", summary="List the models, as Ollama does")
async def tags(
    models: NamedDependency[Models],
    cluster: NamedDependency[Cluster],
    watch: NamedDependency[PresetWatch],
    caller: NamedDependency[Caller],
) -> Tags:
    await watch.look_again(LISTING_SECONDS)
    own = [pair for pair in _usable(models, caller) if not pair[0].profile.unlisted]
    entries = await in_background(lambda: [describe.tag(*model) for model in own])
    remote = [model for model in cluster.remote_models(caller) if not model["unlisted"]]
    entries += [describe.listing(model["id"]) for model in remote]
    return {"models": _with_tags(entries, cluster)}


@get("/api/ps", summary="List the loaded models")
async def running(
    models: NamedDependency[Models],
    cluster: NamedDependency[Cluster],
    caller: NamedDependency[Caller],
) -> RunningModels:
    loaded = [pair for pair in _usable(models, caller) if pair[1].state is State.LOADED]
    entries = await in_background(lambda: [describe.running(*model) for model in loaded])
    return {"models": _with_tags(entries, cluster)}


@get("/api/version", summary="Read the version of Ollama's API")
async def version() -> Version:
    return {"version": API_VERSION}


@route(
    MANAGEMENT,
    http_method=[HttpMethod.POST, HttpMethod.DELETE],
    status_code=200,
    summary="Not supported",
)
async def manage(scope: Scope) -> None:
    message = (
        f"/api/{scope['path'].split('/')[2]} is not supported. "
        "Models come from the preset file and the stores on this machine."
    )
    raise GatewayError(400, message, code="unsupported")


def _with_tags(entries: list[Entry], cluster: Cluster) -> list[Entry]:
    """In Ollama every model has a tag. LangChain finds `a` and `a:latest` only under the second."""
    for entry in entries:
        name = entry["name"]
        if ":" not in name and cluster.name_meant(f"{name}:latest") == name:
            entry["model"] = f"{name}:latest"
    return entries


def _usable(models: Models, caller: Caller) -> list[tuple[Preset, Deployment]]:
    return [
        (preset, models.deployment(preset))
        for preset in models.catalog.presets.values()
        if caller.may_use(preset.name) and not preset.disabled
    ]


ROUTES = [reply, embed_texts, show, tags, running, version, pull, manage]
