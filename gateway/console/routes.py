"""The console's page, and the routes of its inspector."""

from pathlib import Path
from typing import TypedDict

from litestar import Response, get, head, post
from litestar.di import NamedDependency
from litestar.params import FromPath
from msgspec import Struct

from gateway.access.caller import Caller
from gateway.chat.errors import GatewayError
from gateway.observe.inspector import Figures, Inspected, Inspector
from gateway.web.fields import convert
from gateway.web.guard import ADMIN, PUBLIC
from gateway.web.openapi import shape
from gateway.web.responder import Responder, responding

TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
FILES = {
    path.name: (path.read_bytes(), TYPES[path.suffix])
    for path in Path(__file__).with_name("static").iterdir()
    if path.suffix in TYPES
}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
HEADERS = {
    "content-security-policy": POLICY,
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


class Switch(Struct):
    capture: bool


class Rights(TypedDict):
    admin: bool


class RequestList(TypedDict):
    capture: bool
    requests: list[Figures]


def _file(name: str) -> Response[bytes]:
    if name not in FILES:
        raise GatewayError(404, "The console has no such file.")
    content, media_type = FILES[name]
    return Response(content, media_type=media_type, headers=HEADERS)


@get("/", summary="The console's page")
async def page() -> Response[bytes]:
    return _file("index.html")


@head("/", opt=PUBLIC, summary="Check that the gateway runs, as Ollama's clients do")
async def heartbeat() -> None:
    return None


@get("/console/{name:str}", summary="A file of the console")
async def asset(name: FromPath[str]) -> Response[bytes]:
    return _file(name)


@get("/console/caller", summary="Show the caller's rights")
async def show_caller(caller: NamedDependency[Caller]) -> Rights:
    """Spares the page a refusal, which would be logged and counted."""
    return {"admin": caller.admin}


@get("/admin/requests", opt=ADMIN, summary="List recent requests")
async def list_requests(inspector: NamedDependency[Inspector]) -> RequestList:
    return {"capture": inspector.capturing, "requests": inspector.recent()}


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


ROUTES = [page, heartbeat, asset, show_caller, list_requests, show_request, switch_capture]
