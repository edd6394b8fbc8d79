"""Reads `docker run` and its like as far as the image."""

import re
from dataclasses import dataclass

_ENGINE = re.compile(r"(?:.*[\\/])?(docker|podman|nerdctl)(\.exe)?")
_SWITCH = re.compile(
    r"-[ditPq]+|--(rm|init|detach|interactive|tty|privileged|read-only|replace|quiet|"
    r"publish-all|no-healthcheck|oom-kill-disable|sig-proxy)"
)
"""Every other option takes a value."""


@dataclass(frozen=True)
class Container:
    engine: list[str]
    """The words before `run`."""
    options: dict[str, str]
    image_at: int


def container_of(words: list[str]) -> Container | None:
    if "run" not in words:
        return None
    engine = words[: words.index("run")]
    if not any(map(_ENGINE.fullmatch, engine)) or "compose" in engine:
        return None
    options, at = {}, len(engine) + 1
    while at < len(words) - 1 and words[at].startswith("-"):
        name, equals, value = words[at].partition("=")
        is_attached = bool(equals) or (not name.startswith("--") and len(name) > 2)
        if not (is_attached or _SWITCH.fullmatch(name)):
            at += 1
            value = words[at]
        options[name] = value
        at += 1
    return Container(engine, options, at) if at < len(words) else None
