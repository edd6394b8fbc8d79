"""Admin routes for running and recent requests."""

from typing import TypedDict

from litestar import get, post
from litestar.di import NamedDependency
from litestar.params import FromPath
from msgspec import Struct

from gateway.chat.errors import GatewayError
from gateway.observe.inspector import Inspected, Inspector
from gateway.observe.records import Figures, Running
from gateway.web.fields import convert
from gateway.web.guard import ADMIN
from gateway.web.openapi import shape
from gateway.web.responder import Responder, responding


class Switch(Struct):
    capture: bool


class RequestList(TypedDict):
    capture: bool
    running: list[Running]
    requests: list[Figures]


@get("/admin/requests", opt=ADMIN, summary="List running and recent requests")
async def list_requests(inspector: NamedDependency[Inspector]) -> RequestList:
    return {
        "capture": inspector.capturing,
        "running": inspector.running(),
        "requests": inspector.recent(),
    }


@get(
    "/admin/requests/{id:str}",
    opt=ADMIN,
    response_headers={"cache-control": "no-store"},
    summary="Show a recent request",
)
async def show_request(inspector: NamedDependency[Inspector], id: FromPath[str]) -> Inspected:
    if found := inspector.find(id):
        return found
    raise GatewayError(404, "No recent request has this id.")


@post("/admin/capture", summary="Switch the capture of text", opt=ADMIN | shape(Switch, Switch))
@responding
async def switch_capture(
    http: NamedDependency[Responder], inspector: NamedDependency[Inspector]
) -> None:
    on = convert(await http.read_json(), Switch).capture
    inspector.switch(on)
    await http.send_json(Switch(capture=on))


ROUTES = [list_requests, show_request, switch_capture]
