"""What a client is pointed at, and how it is started."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import click

from gateway.cli.client import Client
from gateway.cli.terminal import printable

KEY = "LLAMA_GATEWAY_API_KEY"
NO_KEY = "none"
"""Clients insist on some key, even if the gateway has none."""
PROVIDER = "llama-gateway"
LONGEST_REPLY = 32000
TIMEOUT_MS = 24 * 60 * 60 * 1000
"""A slow machine may take hours over a prompt. The gateway itself notices a worker that hangs."""


@dataclass(frozen=True)
class Target:
    url: str
    model: str
    context: int
    client: Client | None = None
    """None if the settings come from a preset file alone."""

    @property
    def openai_url(self) -> str:
        return f"{self.url}/v1"

    @property
    def reply(self) -> int:
        """Agents keep this much context free. Their defaults would take all of a small one."""
        return min(self.context // 4, LONGEST_REPLY)

    @property
    def compact_at(self) -> int:
        return self.context - self.reply


@dataclass(frozen=True)
class Invocation:
    """An agent's arguments and its whole environment. Only the environment may hold a key."""

    args: Sequence[str]
    env: Mapping[str, str]


def only_model(names: list[str]) -> str:
    if len(names) != 1:
        raise click.UsageError(
            printable(f"Name a MODEL: {', '.join(names)}" if names else "There are no models.")
        )
    return names[0]


def listed_model(client: Client, model: str | None) -> Any:
    """The gateway's entry for this model, or for its only one."""
    model = model or only_model([listed["id"] for listed in client.call("/v1/models")["data"]])
    return client.call(f"/v1/models/{quote(model, safe='')}")


def listed_context(listed: Any) -> int | None:
    """The size of a slot, if the preset tells it. A model gets no more than it was trained for."""
    size: int | None = listed.get("context_length")
    return size and min(size, listed.get("max_input_tokens") or size)


def loaded_context(client: Client, model: str) -> int | None:
    """Load the model and ask for its slot's size. Unlike `/models/load`, any key may do this."""
    props = client.call(f"/props?model={quote(model, safe='')}")
    size: int | None = props.get("default_generation_settings", {}).get("n_ctx")
    return size
