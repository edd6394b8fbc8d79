"""`llama-gateway connect`."""

from pathlib import Path

import click

from backends.hub.fetch import fetch_files
from backends.spec import WorkerSpec
from gateway.abilities import expected_context
from gateway.cli.agents.table import AGENTS
from gateway.cli.agents.target import (
    Target,
    listed_context,
    listed_model,
    loaded_context,
    only_model,
)
from gateway.cli.client import Client, with_client
from gateway.cli.options import read_settings, setting_options
from gateway.cli.terminal import printable
from gateway.presets.configured import configured_catalog


@click.command()
@click.argument("name", metavar="CLIENT", type=click.Choice(list(AGENTS)))
@click.argument("model", required=False)
@setting_options("models_preset")
@with_client
def connect(client: Client, name: str, model: str | None, models_preset: str | None) -> None:
    """Print the settings for claude-code, codex, opencode, cline or open-webui.

    They come from the running gateway, or with --models-preset from that file alone.
    """
    agent = AGENTS[name]
    model, context = (
        _from_preset(Path(models_preset), model) if models_preset else _from_gateway(client, model)
    )
    context = agent.checked_context(model, context)
    click.echo(agent.where, err=True)
    click.echo(
        agent.settings(Target(client.url, model, context, None if models_preset else client))
    )


def _from_gateway(client: Client, model: str | None) -> tuple[str, int | None]:
    listed = listed_model(client, model)
    return listed["id"], listed_context(listed) or loaded_context(client, listed["id"])


def _from_preset(path: Path, model: str | None) -> tuple[str, int | None]:
    catalog = configured_catalog(read_settings({"models_preset": path}))
    preset = catalog.find(model or only_model(list(catalog.presets)))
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
    settings = read_settings({})
    return expected_context(spec, fetch_files(settings.cache, spec.options), settings)
