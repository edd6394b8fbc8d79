"""Admin routes for the models on this machine: the list, new ones, and their downloads."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TypedDict

from litestar import get, post
from litestar.di import NamedDependency
from msgspec import Struct

from backends.errors import BackendError
from backends.job import running_jobs
from backends.threads import in_background
from gateway.apis.admin.workers import Done
from gateway.apis.download import Download
from gateway.chat.errors import GatewayError, bad_request
from gateway.models import Models
from gateway.observe.inspector import Inspector
from gateway.presets.catalog import REPOSITORY, reference_of
from gateway.presets.inventory import Item, inventory
from gateway.presets.pulling import options_to_pull, pulled_paths
from gateway.presets.watch import PresetWatch
from gateway.settings import Settings
from gateway.web.fields import convert
from gateway.web.guard import ADMIN
from gateway.web.openapi import shape
from gateway.web.responder import STREAM_HEADERS, Responder, responding
from gateway.web.sse import data_event


class Inventory(TypedDict):
    models: list[Item]


class Offer(Struct):
    model: str


class Cancel(Struct):
    id: str


@get("/admin/models", opt=ADMIN, summary="List the models with their files")
async def list_inventory(
    settings: NamedDependency[Settings],
    models: NamedDependency[Models],
    watch: NamedDependency[PresetWatch],
) -> Inventory:
    await watch.look_again()
    catalog = models.catalog
    items = await in_background(lambda: inventory(settings, catalog))
    for item in items:
        status = models.status(catalog.presets[item["name"]])
        if status["value"] != "unloaded":
            item["state"] = status["value"]
        item["reason"] = item["reason"] or status.get("error")
    return {"models": items}


@post("/admin/models", summary="Serve a repository that was pulled", opt=ADMIN | shape(Offer, Done))
@responding
async def offer_model(
    http: NamedDependency[Responder], watch: NamedDependency[PresetWatch]
) -> None:
    reference = reference_of(convert(await http.read_json(), Offer).model)
    if not REPOSITORY.fullmatch(reference):
        raise bad_request("`model` must be USER/REPO[:QUANT].", "model")
    await watch.offer(reference)
    await http.send_json(Done(success=True))


@post("/admin/pull", summary="Download a listed model, as a stream", opt=ADMIN | shape(Offer))
@responding
async def pull_model(
    http: NamedDependency[Responder],
    settings: NamedDependency[Settings],
    models: NamedDependency[Models],
    watch: NamedDependency[PresetWatch],
) -> None:
    preset = models.find(convert(await http.read_json(), Offer).model, http.caller)
    try:
        download = Download(settings.cache, options_to_pull(preset), http.trace.id)
    except BackendError as error:
        raise GatewayError(409, str(error), code="model_not_served") from error
    async with aclosing(_pull_events(download, watch)) as events:
        await http.pass_on(200, {"content-type": "text/event-stream"} | STREAM_HEADERS, events)


async def _pull_events(download: Download, watch: PresetWatch) -> AsyncGenerator[bytes, None]:
    """Events with `step`, `done` and `total`, and then one with `paths` or with `error`."""
    try:
        async with aclosing(download.run()) as jobs:
            async for job in jobs:
                yield data_event({"step": job.step, "done": job.done, "total": job.total})
    except BackendError as error:
        yield data_event({"error": {"message": str(error)}})
        return
    await watch.look_again()
    yield data_event({"paths": pulled_paths(download.files)})


@post("/admin/cancel", summary="Cancel a download or a request", opt=ADMIN | shape(Cancel, Done))
@responding
async def cancel(http: NamedDependency[Responder], inspector: NamedDependency[Inspector]) -> None:
    wanted = convert(await http.read_json(), Cancel).id
    if job := next((job for job in running_jobs() if job.id == wanted), None):
        job.cancel()
    elif not inspector.cancel(wanted):
        raise GatewayError(404, "Nothing that is running has this id.")
    await http.send_json(Done(success=True))


ROUTES = [list_inventory, offer_model, pull_model, cancel]
