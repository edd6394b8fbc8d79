"""Admin routes for the models on this machine: the list, new ones, and their downloads."""

from typing import TypedDict

from litestar import get, post
from litestar.di import NamedDependency
from msgspec import Struct

from backends.job import running_jobs
from backends.threads import in_background
from gateway.apis.admin.workers import Done
from gateway.chat.errors import GatewayError, bad_request
from gateway.models import Models
from gateway.observe.inspector import Inspector
from gateway.presets.catalog import REPOSITORY, reference_of
from gateway.presets.inventory import Item, inventory
from gateway.presets.watch import PresetWatch
from gateway.settings import Settings
from gateway.web.fields import convert
from gateway.web.guard import ADMIN
from gateway.web.openapi import shape
from gateway.web.responder import Responder, responding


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


@post("/admin/cancel", summary="Cancel a download or a request", opt=ADMIN | shape(Cancel, Done))
@responding
async def cancel(http: NamedDependency[Responder], inspector: NamedDependency[Inspector]) -> None:
    wanted = convert(await http.read_json(), Cancel).id
    if job := next((job for job in running_jobs() if job.id == wanted), None):
        job.cancel()
    elif not inspector.cancel(wanted):
        raise GatewayError(404, "Nothing that is running has this id.")
    await http.send_json(Done(success=True))


ROUTES = [list_inventory, offer_model, cancel]
