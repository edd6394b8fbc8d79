"""The console's page and its files. They hold no data, so the sign-in can load without a key."""

from pathlib import Path
from typing import TypedDict

from litestar import Response, get, head
from litestar.di import NamedDependency
from litestar.params import FromPath

from gateway.access.caller import Caller
from gateway.chat.errors import GatewayError
from gateway.web.guard import PUBLIC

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


class Rights(TypedDict):
    admin: bool
    id: str
    """Changes with the key, so that the page can drop what it showed to the last one."""


def _file(name: str) -> Response[bytes]:
    if name not in FILES:
        raise GatewayError(404, "The console has no such file.")
    content, media_type = FILES[name]
    return Response(content, media_type=media_type, headers=HEADERS)


@get("/", opt=PUBLIC, summary="The console's page")
async def page() -> Response[bytes]:
    return _file("index.html")


@head("/", opt=PUBLIC, summary="Check that the gateway runs, as Ollama's clients do")
async def heartbeat() -> None:
    return None


@get("/console/{name:str}", opt=PUBLIC, summary="A file of the console")
async def asset(name: FromPath[str]) -> Response[bytes]:
    return _file(name)


@get("/console/caller", summary="Show the caller's rights")
async def show_caller(caller: NamedDependency[Caller]) -> Rights:
    """The page asks this first, because trying an admin route would log and count a refusal."""
    return {"admin": caller.admin, "id": caller.id}


ROUTES = [page, heartbeat, asset, show_caller]
