"""Requests that reach a model's worker as they are: /upstream, and the audio routes."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec
from litestar import post, route
from litestar.di import NamedDependency
from litestar.params import FromPath
from litestar.types import Scope

from backends.errors import WorkerLost, WorkerUnreached
from backends.workers.worker import Worker
from gateway.models import Models, disabled
from gateway.presets.model import Preset
from gateway.turn.path import Turn
from gateway.web.context import context_of
from gateway.web.guard import ADMIN
from gateway.web.responder import Responder, responding

METHODS: Any = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]
MAX_NAME_SEGMENTS = 16
SENT = ("content-type", "accept", "accept-encoding", "range", "if-none-match", "anthropic-version")
NOT_RETURNED = (
    *("connection", "keep-alive", "transfer-encoding", "date", "server"),
    *("set-cookie", "www-authenticate", "access-control-", "x-request-id"),
)


async def _forward(
    worker: Worker, http: Responder, method: str, path: str, headers: dict[str, str], body: bytes
) -> None:
    """Send a request to the worker, and copy its answer to the client."""
    try:
        async with worker.connection.exchange(method, path, headers, body) as answer:
            returned = {k: v for k, v in answer.headers.items() if not k.startswith(NOT_RETURNED)}
            if worker.is_foreign and worker.spec.urls:
                # Another server's scripts must not run in the origin that has the console's key.
                returned["content-security-policy"] = "sandbox"
            await http.pass_on(answer.status_code, returned, answer.aiter_raw())
    except WorkerLost as loss:
        had_no_effect = method in ("GET", "HEAD") or isinstance(loss, WorkerUnreached)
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
    elif not path:  # The relative links of the worker's page need the final slash.
        await http.redirect(f"./{quote(rest.rpartition('/')[2])}/")
        return
    if query := scope["query_string"]:
        path += "?" + quote(query, safe="%&=+")
    headers, method = context_of(scope).headers, str(dict(scope)["method"])
    sent = {name: headers[name] for name in SENT if name in headers}
    await turn.ask(
        preset.name,
        lambda worker, _: _forward(worker, http, method, path, sent, _with_model(raw, worker)),
        takes_slot=method == "POST",
        fall_back=False,
    )


def _model_and_path(models: Models, http: Responder, rest: str) -> tuple[Preset, str]:
    """A name may have slashes, so the longest that is known counts."""
    parts = rest.split("/")
    counts = range(min(len(parts), MAX_NAME_SEGMENTS), 1, -1)
    count = next((n for n in counts if models.catalog.named("/".join(parts[:n]))), 1)
    preset = models.find("/".join(parts[:count]), http.caller)
    if preset.disabled:
        raise disabled(preset)
    return preset, "".join(f"/{quote(part, safe=':@')}" for part in parts[count:])


def _with_model(raw: bytes, worker: Worker) -> bytes:
    """A JSON body with the worker's own name for the model, if the worker needs one."""
    if model := worker.connection.model:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            fields = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
            return msgspec.json.encode({**fields, "model": model})
    return raw


@post("/v1/audio/speech", summary="Pass a request for speech to the model's worker")
@responding
async def speak(http: NamedDependency[Responder], turn: NamedDependency[Turn]) -> None:
    raw = msgspec.json.encode(await http.read_request())
    await _forward_audio(http, turn, "application/json", partial(_with_model, raw))


@post(
    ["/v1/audio/transcriptions", "/v1/audio/translations"],
    summary="Pass a form with a sound to the model's worker",
)
@responding
async def transcribe(http: NamedDependency[Responder], turn: NamedDependency[Turn]) -> None:
    form = await http.read_form()
    await _forward_audio(http, turn, form.content_type, lambda to: form.encode(to.connection.model))


async def _forward_audio(
    http: Responder, turn: Turn, content_type: str, body_for: Callable[[Worker], bytes]
) -> None:
    await http.relay(once=True)
    path, headers = http.trace.received.route, {"content-type": content_type}
    await turn.ask(
        http.model,
        lambda worker, _: _forward(worker, http, "POST", path, headers, body_for(worker)),
        takes_slot=True,
    )


ROUTES = [upstream, speak, transcribe]
