"""Admin routes for running and ended requests."""

from typing import Annotated, TypedDict

import msgspec
from litestar import get, post
from litestar.di import NamedDependency
from litestar.params import FromPath
from litestar.types import Scope
from msgspec import Meta, Struct

from gateway.chat.errors import GatewayError, bad_request
from gateway.observe.inspector import Inspected, Inspector
from gateway.observe.records import MAX_LISTED, MAX_REQUESTS, Figures, Query, Running
from gateway.web.context import query_of
from gateway.web.fields import convert
from gateway.web.guard import ADMIN
from gateway.web.openapi import shape
from gateway.web.responder import Responder, responding


class Switch(Struct):
    capture: bool


class Filters(Struct):
    last: Annotated[int, Meta(ge=0, le=MAX_LISTED)] = MAX_REQUESTS
    since: Annotated[float, Meta(ge=0)] = 0
    slower_than: Annotated[float, Meta(ge=0)] = 0
    id: str = ""


class RequestList(TypedDict):
    capture: bool
    running: list[Running]
    requests: list[Figures]
    history_error: str | None


@get(
    "/admin/requests",
    opt=ADMIN | shape(None, RequestList, query=Filters.__struct_fields__),
    summary="List running and ended requests",
)
async def list_requests(inspector: NamedDependency[Inspector], scope: Scope) -> RequestList:
    given = {name: text for name in Filters.__struct_fields__ if (text := query_of(scope, name))}
    try:
        filters = msgspec.convert(given, Filters, strict=False)
    except msgspec.ValidationError as error:
        raise bad_request(f"The query is not valid: {error}.") from None
    ended, problem = await inspector.search(Query(**msgspec.structs.asdict(filters)))
    return {
        "capture": inspector.capturing,
        "running": inspector.running(),
        "requests": ended,
        "history_error": problem,
    }


@get(
    "/admin/requests/{id:str}",
    opt=ADMIN,
    response_headers={"cache-control": "no-store"},
    summary="Show an ended request",
)
async def show_request(inspector: NamedDependency[Inspector], id: FromPath[str]) -> Inspected:
    if found := await inspector.find(id):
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
