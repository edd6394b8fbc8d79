"""The console's page, and the routes of its inspector."""

from pathlib import Path

from litestar import Response, get, post
from litestar.di import NamedDependency
from litestar.types import Scope
from msgspec import Struct

from gateway.access.caller import Caller
from gateway.chat.errors import GatewayError
from gateway.chat.request import Json
from gateway.observe.inspector import Inspector
from gateway.web.fields import convert
from gateway.web.guard import ADMIN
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


def _file(name: str) -> Response[bytes]:
    if name not in FILES:
        raise GatewayError(404, "The console has no such file.")
    content, media_type = FILES[name]
    return Response(content, media_type=media_type, headers=HEADERS)


@get("/")
async def page() -> Response[bytes]:
    return _file("index.html")


@get("/console/{name:str}")
async def asset(scope: Scope) -> Response[bytes]:
    return _file(scope["path_params"]["name"])


@get("/console/caller")
async def show_caller(caller: NamedDependency[Caller]) -> Json:
    """Spares the page a refusal, which would be logged and counted."""
    return {"admin": caller.admin}


@get("/admin/requests", opt=ADMIN)
async def list_requests(inspector: NamedDependency[Inspector]) -> Json:
    return {"capture": inspector.capturing, "requests": inspector.recent()}


@get("/admin/requests/{id:str}", opt=ADMIN, response_headers={"cache-control": "no-store"})
async def show_request(inspector: NamedDependency[Inspector], scope: Scope) -> Json:
    if found := inspector.find(scope["path_params"]["id"]):
        return found
    raise GatewayError(404, "No recent request has this id.")


@post("/admin/capture", opt=ADMIN)
@responding
async def switch_capture(
    http: NamedDependency[Responder], inspector: NamedDependency[Inspector]
) -> None:
    on = convert(await http.read_json(), Switch).capture
    inspector.switch(on)
    await http.send_json({"capture": on})


ROUTES = [page, asset, show_caller, list_requests, show_request, switch_capture]
