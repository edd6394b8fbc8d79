"""Finds out, by asking it, what kind of server is at an address and which model is meant."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from backends.errors import BackendError, WorkerRefused
from backends.spec import WorkerSpec
from backends.workers.connection import Connection, Json

Kind = Literal["llama-server", "router", "openai", "other"]
DESCRIPTIONS: dict[Kind, str] = {
    "llama-server": "a llama-server",
    "router": "a llama-server router",
    "openai": "an OpenAI-compatible server",
    "other": "a server that lists no models",
}
_CONTEXT_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")
_ENDS_IN_A_VERSION = re.compile(r"/(v[0-9]\w*|openai)$")


class StillLoading(BackendError):
    """The server listens, and is not ready."""


@dataclass(frozen=True)
class Server:
    kind: Kind
    model: str = ""
    """The name that requests must carry."""
    root: str = "/v1"
    """What comes before `/chat/completions`."""
    listed: Json = field(default_factory=dict)
    """What its list of models says of this one."""

    @property
    def is_foreign(self) -> bool:
        """It has none of llama.cpp's own routes and fields."""
        return self.kind in ("openai", "other")

    @property
    def context_size(self) -> int:
        sizes = map(self.listed.get, _CONTEXT_FIELDS)
        return next((size for size in sizes if isinstance(size, int)), 0)

    def __str__(self) -> str:
        return DESCRIPTIONS[self.kind] + (f", as {self.model}" if self.model else "")


async def identify(connection: Connection, url: str, spec: WorkerSpec) -> Server:
    """It loads no model."""
    if spec.health_path:
        try:
            await connection.call_for_bytes(spec.health_path)
        except WorkerRefused as refusal:
            not_well = StillLoading if spec.command else BackendError
            raise not_well(f"{spec.health_path} answers with status {refusal.status}") from None
    refusals: list[WorkerRefused] = []
    match await _answer(connection, "/props", refusals):
        case {"role": "router"}:
            kind: Kind = "router"
        # Some other servers imitate /props alone.
        case {"default_generation_settings": _} if await _tokenizes(connection, refusals):
            return Server("llama-server")
        case _:
            kind = "openai"
    for root in ("/v1", ""):
        listed = _models_in(await _answer(connection, f"{root}/models", refusals))
        if listed is None:
            continue
        if any(entry.get("owned_by") == "llamacpp" for entry in listed.values()):
            _require_access(refusals)  # It lists its models to anyone.
        name = _meant(listed, spec)
        return Server(kind, name, root, listed.get(name, {}))
    if spec.remote_model:  # A hosted key may be allowed to chat and to do nothing else.
        refusals = [refusal for refusal in refusals if refusal.status != 403]
    _require_access(refusals)
    if not (spec.command or spec.remote_model or spec.health_path):
        raise BackendError("it has neither /props nor /v1/models; set `remote-model` if that is so")
    root = "" if _ENDS_IN_A_VERSION.search(url) else "/v1"
    return Server("other", spec.remote_model or spec.id, root)


async def _tokenizes(connection: Connection, refusals: list[WorkerRefused]) -> bool:
    return bool(await _answer(connection, "/tokenize", refusals, {"content": "a"}))


def _require_access(refusals: list[WorkerRefused]) -> None:
    for refusal in refusals:
        if refusal.status in (401, 403):
            raise refusal


async def _answer(
    connection: Connection, path: str, refusals: list[WorkerRefused], body: Json | None = None
) -> Any:
    """None if it is a refusal or no JSON."""
    try:
        return msgspec.json.decode(await connection.call_for_bytes(path, body))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    except WorkerRefused as refusal:
        if refusal.status == 503 and "loading" in str(refusal).lower():
            raise StillLoading(str(refusal)) from None
        if refusal.status in (429, 502, 503, 504):
            raise
        refusals.append(refusal)
        return None


def _models_in(answer: Any) -> dict[str, Json] | None:
    match answer:
        case {"data": list(entries)} | list(entries):
            named = (each for each in entries if isinstance(each, dict) and "id" in each)
            return {str(each["id"]): each for each in named}
        case {"object": "list"}:  # Ollama's, with no model.
            return {}
    return None


def _meant(listed: dict[str, Json], spec: WorkerSpec) -> str:
    """A name that the user gives stands, since a server may take more names than it lists."""
    wanted = spec.remote_model or spec.likely_remote_model
    for name, entry in listed.items():
        if name in (wanted, f"{wanted}:latest") or wanted in (entry.get("aliases") or ()):
            return name
    if spec.remote_model:
        return spec.remote_model
    if len(listed) == 1:
        return next(iter(listed))
    if spec.command and not listed:
        return spec.id
    names = ", ".join(list(listed)[:10]) or "none"
    raise BackendError(f"set `remote-model` to one of its models, which are: {names}")
