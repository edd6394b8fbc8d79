"""API keys, from the settings and the keys file."""

import base64
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec

from gateway.access.caller import Caller
from gateway.chat.errors import GatewayError
from gateway.settings import Settings

Limit = Annotated[int, msgspec.Meta(ge=1)] | None


class Entry(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    key: Annotated[str, msgspec.Meta(min_length=1)]
    admin: bool = False
    models: tuple[str, ...] = ("*",)
    requests_per_minute: Limit = None
    tokens_per_minute: Limit = None
    concurrency: Limit = None


class Keys:
    """Only digests are kept, and looking one up tells an observer nothing about a key."""

    def __init__(self, settings: Settings) -> None:
        entries = {
            f"key-{n}": Entry(key.get_secret_value()) for n, key in enumerate(settings.api_key, 1)
        }
        entries |= {
            f"admin-{n}": Entry(key.get_secret_value(), admin=True)
            for n, key in enumerate(settings.admin_key, 1)
        }
        named = list(entries.items())
        if settings.keys_file:
            named += _read(settings.keys_file).items()
        self._callers: dict[str, Caller] = {}
        for name, entry in named:
            digest = _digest(entry.key)
            limits = (entry.requests_per_minute, entry.tokens_per_minute, entry.concurrency)
            self._callers[digest] = Caller(name, digest[:32], entry.admin, entry.models, *limits)

    def __bool__(self) -> bool:
        return bool(self._callers)

    def caller(self, headers: Mapping[str, str]) -> Caller | None:
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        sent = [headers.get("x-api-key", "")]
        if scheme.lower() == "bearer":
            sent.append(credentials.strip())
        elif scheme.lower() == "basic":
            sent.append(_password(credentials))
        return next((caller for key in sent if (caller := self._callers.get(_digest(key)))), None)


def _password(credentials: str) -> str:
    """A browser can send a key only this way."""
    try:
        return base64.b64decode(credentials).decode().partition(":")[2]
    except ValueError:
        return ""


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _read(path: Path) -> dict[str, Entry]:
    """No error quotes the file, which holds keys."""
    import yaml

    shape = "Write one entry for each key, such as `team: {key: SECRET, requests-per-minute: 60}`."
    try:
        document = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except OSError as error:
        raise GatewayError(500, f"cannot read the keys file {path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise GatewayError(500, f"{path}:{line}: this is not valid YAML. {shape}") from None
    if not isinstance(document, dict) or not document:
        raise GatewayError(500, f"{path} names no key. {shape}")
    entries: dict[str, Entry] = {}
    for number, (name, fields) in enumerate(document.items(), 1):
        try:
            entry = msgspec.convert(fields, Entry, strict=False)
        except msgspec.ValidationError as error:
            raise GatewayError(500, f"{path}: entry {number}: {error}. {shape}") from None
        if any(entry.key == other.key for other in entries.values()):
            raise GatewayError(
                500, f"{path}: entry {number} repeats an earlier key. Give each its own."
            )
        entries[name] = entry
    return entries
