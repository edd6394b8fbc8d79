"""Requests that reach a model's worker as they are: /upstream, and the audio routes."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import msgspec
from litestar import post, route
from litestar.di import NamedDependency
from litestar.params import FromPath
from litestar.types import Scope

from backends.errors import WorkerLost, WorkerUnreached
from backends.workers.worker import Worker
from gateway.chat.request import Json
from gateway.models import Models, disabled
from gateway.presets.model import Preset
from gateway.turn.path import Turn
from gateway.web.context import context_of
from gateway.web.guard import ADMIN
from gateway.web.responder import Responder, responding

METHODS: Any = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]
MOST_SLASHES = 16
"""In a model's name."""
SENT = ("content-type", "accept", "accept-encoding", "range", "if-none-match", "anthropic-version")
NOT_RETURNED = (
    *("connection", "keep-alive", "transfer-encoding", "date", "server"),
    *("set-cookie", "www-authenticate", "access-control-", "x-request-id"),
)


@dataclass(frozen=True)
class Passed:
    method: str
    path: str
    headers: Mapping[str, str]
    body_for: Callable[[str], bytes]
    """Given the worker's own name for the model, if it needs one."""

    async def to(self, worker: Worker, http: Responder) -> None:
        body = self.body_for(worker.connection.model)
        try:
            async with worker.connection.exchange(self.method, self.path, self.headers, body) as it:
                returned = {k: v for k, v in it.headers.items() if not k.startswith(NOT_RETURNED)}
                if worker.is_foreign and worker.spec.urls:
                    # A stranger's page must not run where the console keeps its key.
                    returned["content-security-policy"] = "sandbox"
                await http.pass_on(it.status_code, returned, it.aiter_raw())
        except WorkerLost as loss:
            had_no_effect = self.method in ("GET", "HEAD") or isinstance(loss, WorkerUnreached)
            loss.may_be_repeated = had_no_effect and not http.has_answered
            raise


@route(
    "/upstream/{rest:path}",
    http_method=METHODS,
    opt=ADMIN,
    summary="Pass any request to a model's worker",
)
@responding
async def upstream(
    http: NamedDependency[Responder],
    turn: NamedDependency[Turn],
    models: NamedDependency[Models],
    scope: Scope,
    rest: FromPath[str],
) -> None:
    raw = await http.read_bytes()
    preset, path = _model_and_path(models, http, rest.removeprefix("/"))
    if scope["raw_path"].endswith(b"/"):
        path += "/"
    elif not path:  # A page's own links are relative.
        await http.redirect(f"./{quote(rest.rpartition('/')[2])}/")
        return
    if query := scope["query_string"]:
        path += "?" + quote(query, safe="%&=+")
    headers, method = context_of(scope).headers, str(dict(scope)["method"])
    sent = {name: headers[name] for name in SENT if name in headers}
    passed = Passed(method, path, sent, lambda model: _naming(raw, model))
    await turn.ask(
        preset.name,
        lambda worker, _: passed.to(worker, http),
        takes_slot=method == "POST",
        fall_back=False,
    )


def _model_and_path(models: Models, http: Responder, rest: str) -> tuple[Preset, str]:
    """A name may have slashes, so the longest that is known counts."""
    parts = rest.split("/")
    counts = range(min(len(parts), MOST_SLASHES), 1, -1)
    count = next((n for n in counts if models.catalog.named("/".join(parts[:n]))), 1)
    preset = models.find("/".join(parts[:count]), http.caller)
    if preset.disabled:
        raise disabled(preset)
    return preset, "".join(f"/{quote(part, safe=':@')}" for part in parts[count:])


def _naming(raw: bytes, model: str) -> bytes:
    if model:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            fields = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
            return msgspec.json.encode({**fields, "model": model})
    return raw


@post("/v1/audio/speech", summary="Pass a request for speech to the model's worker")
@responding
async def speak(http: NamedDependency[Responder], turn: NamedDependency[Turn]) -> None:
    body: Json = await http.read_request()
    await http.relay(once=True)
    raw, headers = msgspec.json.encode(body), {"content-type": "application/json"}
    passed = Passed("POST", http.trace.received.route, headers, lambda model: _naming(raw, model))
    model = str(body.get("model") or http.query("model"))
    await turn.ask(model, lambda worker, _: passed.to(worker, http), takes_slot=True)


@post(
    ["/v1/audio/transcriptions", "/v1/audio/translations"],
    summary="Pass a form with a sound to the model's worker",
)
@responding
async def transcribe(http: NamedDependency[Responder], turn: NamedDependency[Turn]) -> None:
    form = await http.read_form()
    await http.relay(once=True)
    passed = Passed(
        "POST", http.trace.received.route, {"content-type": form.content_type}, form.encode
    )
    model = form.model or http.query("model")
    await turn.ask(model, lambda worker, _: passed.to(worker, http), takes_slot=True)


ROUTES = [upstream, speak, transcribe]
