"""Routes that report on the gateway. None of them loads a model."""

import asyncio
from typing import Literal, NotRequired, TypedDict

from litestar import Response, get
from litestar.di import NamedDependency
from litestar.params import FromPath, FromQuery
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from gateway.access.caller import Caller
from gateway.access.redaction import cause_for
from gateway.cluster.cluster import Cluster
from gateway.models import ListedModel, Models
from gateway.observe.metrics import Metrics
from gateway.presets.watch import LISTING_SECONDS, PresetWatch
from gateway.web.guard import PUBLIC


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[ListedModel]
    has_more: bool
    first_id: str | None
    last_id: str | None
    reload_error: NotRequired[str]


class Health(TypedDict):
    status: Literal["ok"]


@get(["/v1/models", "/models"], summary="List the models")
async def list_models(
    models: NamedDependency[Models],
    cluster: NamedDependency[Cluster],
    watch: NamedDependency[PresetWatch],
    caller: NamedDependency[Caller],
    all: FromQuery[bool] = False,
) -> ModelList:
    """With `all`, an admin also gets the unlisted ones."""
    data = await list_of_models(models, cluster, watch, caller)
    if not (all and caller.admin):
        data = [model for model in data if not model["unlisted"]]
    listing: ModelList = {
        "object": "list",
        "data": data,
        "has_more": False,
        "first_id": data[0]["id"] if data else None,
        "last_id": data[-1]["id"] if data else None,
    }
    if watch.error and not caller.restricted:  # The error may name another key's model.
        listing["reload_error"] = cause_for(caller, watch.error)
    return listing


@get("/v1/models/{name:path}", summary="Show one model")
async def show_model(
    models: NamedDependency[Models],
    cluster: NamedDependency[Cluster],
    caller: NamedDependency[Caller],
    name: FromPath[str],
) -> ListedModel:
    return await model_named(name.removeprefix("/"), models, cluster, caller)


async def list_of_models(
    models: Models, cluster: Cluster, watch: PresetWatch, caller: Caller
) -> list[ListedModel]:
    """Every model that the caller may use, on any node, the unlisted ones too."""
    await watch.look_again(LISTING_SECONDS)
    presets = [preset for name, preset in models.catalog.presets.items() if caller.may_use(name)]
    return await models.describe(presets, caller) + cluster.remote_models(caller)


async def model_named(name: str, models: Models, cluster: Cluster, caller: Caller) -> ListedModel:
    if remote := cluster.remote_model(name, caller):
        return remote
    (own,) = await models.describe([models.find(name, caller)], caller)
    return own


@get(["/health", "/v1/health"], opt=PUBLIC, summary="Check that the gateway runs")
async def health() -> Health:
    return {"status": "ok"}


@get("/metrics", summary="Read the Prometheus series")
async def show_metrics(
    metrics: NamedDependency[Metrics], caller: NamedDependency[Caller]
) -> Response[bytes]:
    # With many models, writing the text takes long enough to stall streams.
    text = await asyncio.to_thread(generate_latest, metrics.visible_to(caller))
    return Response(text, headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})


ROUTES = [list_models, show_model, health, show_metrics]
