"""API keys, from the settings and the keys file, or the admin token where there are none."""

import base64
import hashlib
import logging
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec

from backends.threads import in_background
from gateway.access.caller import Caller
from gateway.chat.errors import GatewayError
from gateway.chat.request import Priority
from gateway.settings import Settings

logger = logging.getLogger(__name__)
Limit = Annotated[int, msgspec.Meta(ge=1)] | None


class Entry(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    key: Annotated[str, msgspec.Meta(min_length=1)]
    admin: bool = False
    models: tuple[str, ...] = ("*",)
    requests_per_minute: Limit = None
    tokens_per_minute: Limit = None
    concurrency: Limit = None
    priority: Priority = "normal"
    slots: Limit = None
    cache_group: str = ""


class Keys:
    """Finds a request's caller. It compares digests, so that timing gives no key away."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._callers = _callers(settings)
        self.admin_token = None if self._callers else secrets.token_hex(24)
        """Stands in for an admin key when no keys are set. It is new at each start."""
        self.files = [path for path in (settings.keys_file, settings.api_key_file) if path]
        self.error: str | None = None
        """Why the last edit of `files` was not applied."""

    async def reload(self) -> None:
        """A file that names no key is an error, so an edit can never open the gateway to all."""
        try:
            self._callers = await in_background(lambda: _callers(self._settings))
        except GatewayError as error:
            self.error = error.message
            logger.error("the keys were not reloaded, and the last good ones stay: %s", self.error)
        else:
            self.error = None
            logger.info("reloaded the keys: %d", len(self._callers))

    @property
    def names(self) -> list[str]:
        return [caller.name for caller in self._callers.values()]

    def __bool__(self) -> bool:
        return bool(self._callers)

    def caller(self, headers: Mapping[str, str]) -> Caller | None:
        """None if a key is needed and no valid one was sent."""
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        sent = [headers.get("x-api-key", "")]
        if scheme.lower() == "bearer":
            sent.append(credentials.strip())
        elif scheme.lower() == "basic":
            sent.append(_password(credentials))
        if self.admin_token:
            return Caller(admin=_digest(self.admin_token) in map(_digest, sent))
        return next((caller for key in sent if (caller := self._callers.get(_digest(key)))), None)


def _callers(settings: Settings) -> dict[str, Caller]:
    """Every key's caller, by the key's digest."""
    plain = [key.get_secret_value() for key in (*settings.api_key, *settings.llama_api_key)]
    if settings.api_key_file:
        plain += _read_lines(settings.api_key_file)
    named = [(f"key-{number}", Entry(key)) for number, key in enumerate(plain, 1)]
    named += [
        (f"admin-{number}", Entry(key.get_secret_value(), admin=True))
        for number, key in enumerate(settings.admin_key, 1)
    ]
    if settings.keys_file:
        named += _read_entries(settings.keys_file).items()
    callers = {}
    owners = {entry.key: _cache_owner(entry) for _, entry in named}
    has_neighbours = len(set(owners.values())) > 1
    for name, entry in named:
        rights = msgspec.structs.asdict(entry)
        digest = _digest(rights.pop("key"))
        del rights["cache_group"]
        rights |= {"cache_owner": owners[entry.key], "has_neighbours": has_neighbours}
        callers[digest] = Caller(name, digest[:32], **rights)
    return callers


def _cache_owner(entry: Entry) -> str:
    """A digest, because it is written to disk with each saved prompt cache."""
    return _digest(f"group {entry.cache_group}" if entry.cache_group else f"key {entry.key}")[:32]


def _read_lines(path: Path) -> list[str]:
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    except OSError as error:
        raise GatewayError(500, f"cannot read the keys in {path}: {error.strerror}") from None
    except UnicodeError:
        raise GatewayError(500, f"{path} is not UTF-8. Save it as that.") from None
    if not (keys := [line for line in lines if line and not line.startswith("#")]):
        raise GatewayError(500, f"{path} names no key. Write one on each line.")
    return keys


def _password(credentials: str) -> str:
    """The password of HTTP Basic, which is how a browser sends a key."""
    try:
        return base64.b64decode(credentials).decode().partition(":")[2]
    except ValueError:
        return ""


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _read_entries(path: Path) -> dict[str, Entry]:
    """Reads the keys file. No error may quote its text, which holds secrets."""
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
