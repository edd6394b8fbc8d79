"""`llama-gateway connect`."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import click

from backends.hub.fetch import fetch_files
from backends.spec import WorkerSpec
from gateway.abilities import expected_context
from gateway.cli.client import Client, with_client
from gateway.cli.options import read_settings, setting_options
from gateway.cli.terminal import printable
from gateway.presets.configured import configured_catalog

KEY = "LLAMA_GATEWAY_API_KEY"
SHELL_KEY = f'"${{{KEY}:-none}}"'  # clients insist on some key, even if the gateway has none
PROVIDER = "llama-gateway"
LONGEST_REPLY = 32000


@dataclass(frozen=True)
class Target:
    url: str
    model: str
    context: int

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


def _exports(**variables: object) -> str:
    quoted = {
        name: value if value == SHELL_KEY else shlex.quote(str(value))
        for name, value in variables.items()
    }
    return "\n".join(f"export {name}={value}" for name, value in quoted.items())


def _toml(text: str) -> str:
    # TOML reads JSON's escapes, except for surrogate pairs.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _claude_code(target: Target) -> str:
    return _exports(
        ANTHROPIC_BASE_URL=target.url,
        ANTHROPIC_AUTH_TOKEN=SHELL_KEY,
        ANTHROPIC_MODEL=target.model,
        **{f"ANTHROPIC_DEFAULT_{tier}_MODEL": target.model for tier in ("OPUS", "SONNET", "HAIKU")},
        CLAUDE_CODE_SUBAGENT_MODEL=target.model,
        CLAUDE_CODE_MAX_CONTEXT_TOKENS=target.context,
        CLAUDE_CODE_MAX_OUTPUT_TOKENS=target.reply,
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1,
    )


def _codex(target: Target) -> str:
    # Unlike `env_key`, a header from a variable may be left unset.
    return f"""\
model = {_toml(target.model)}
model_provider = "{PROVIDER}"
model_context_window = {target.context}
model_auto_compact_token_limit = {target.compact_at}
web_search = "disabled"

[model_providers.{PROVIDER}]
name = "{PROVIDER}"
base_url = {_toml(target.openai_url)}
wire_api = "responses"
env_http_headers = {{ "x-api-key" = "{KEY}" }}"""


def _opencode(target: Target) -> str:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": PROVIDER,
        "options": {"baseURL": target.openai_url, "apiKey": f"{{env:{KEY}}}"},
        "models": {target.model: {"limit": {"context": target.context, "output": target.reply}}},
    }
    model = f"{PROVIDER}/{target.model}"
    return json.dumps(
        {"model": model, "small_model": model, "provider": {PROVIDER: provider}}, indent=2
    )


def _cline(target: Target) -> str:
    return f"""\
API Provider:         OpenAI Compatible
Base URL:             {target.openai_url}
API Key:              the value of {KEY}, or any text if the gateway has no keys
Model ID:             {printable(target.model)}
Context Window Size:  {target.context}
Max Output Tokens:    {target.reply}"""


def _open_webui(target: Target) -> str:
    settings = _exports(
        OPENAI_API_BASE_URL=target.openai_url, OPENAI_API_KEY=SHELL_KEY, DEFAULT_MODELS=target.model
    )
    advice = f"Set the compaction threshold to {target.compact_at}."
    return f"{settings}\n# The context holds {target.context} tokens. {advice}"


CLIENTS: dict[str, tuple[str, Callable[[Target], str]]] = {
    "claude-code": ("Run these in the shell that starts `claude`.", _claude_code),
    "codex": ("Put this in ~/.codex/config.toml, above any table that is there.", _codex),
    "opencode": ("Put this in opencode.json, in your project or in ~/.config/opencode.", _opencode),
    "cline": ("Enter these in Cline's API settings.", _cline),
    "open-webui": ("Run these in the shell that first starts `open-webui serve`.", _open_webui),
}


@click.command()
@click.argument("name", metavar="CLIENT", type=click.Choice(list(CLIENTS)))
@click.argument("model", required=False)
@setting_options("models_preset")
@with_client
def connect(client: Client, name: str, model: str | None, models_preset: str | None) -> None:
    """Print the settings for claude-code, codex, opencode, cline or open-webui.

    They come from the running gateway, or with --models-preset from that file alone.
    """
    model, context = (
        _from_preset(Path(models_preset), model) if models_preset else _from_gateway(client, model)
    )
    if not context:
        raise click.ClickException(
            f"the context size of {model!r} is unknown. Set `ctx-size` in its preset."
        )
    where, settings = CLIENTS[name]
    click.echo(where, err=True)
    click.echo(settings(Target(client.url, model, context)))


def _only(names: list[str]) -> str:
    if len(names) != 1:
        raise click.UsageError(
            printable(f"Name a MODEL: {', '.join(names)}" if names else "There are no models.")
        )
    return names[0]


def _from_gateway(client: Client, model: str | None) -> tuple[str, int | None]:
    model = model or _only([listed["id"] for listed in client.call("/v1/models")["data"]])
    shown = client.call(f"/v1/models/{quote(model, safe='')}")
    if shown.get("context_length"):
        return shown["id"], shown["context_length"]
    props = client.call(f"/props?model={quote(shown['id'], safe='')}")
    return shown["id"], props.get("default_generation_settings", {}).get("n_ctx")


def _from_preset(path: Path, model: str | None) -> tuple[str, int | None]:
    catalog = configured_catalog(read_settings({"models_preset": path}))
    preset = catalog.find(model or _only(list(catalog.presets)))
    if preset is None:
        raise click.ClickException(
            printable(f"{path} has no model {model!r}. It has: {', '.join(catalog.presets)}")
        )
    if preset.disabled:
        raise click.ClickException(printable(f"{preset.name!r} is disabled: {preset.disabled}"))
    return preset.name, _slot_context(preset.worker)


def _slot_context(spec: WorkerSpec) -> int | None:
    # A size in the preset is good enough where the header would cost a download.
    if spec.is_external or (spec.context_size and spec.options.get("hf-repo")):
        return spec.context_size
    return expected_context(spec, fetch_files(read_settings({}).cache, spec.options))
