"""`llama-gateway pull`."""

from typing import Any

import click

from backends.hub.fetch import fetch_files
from gateway.cli.options import read_settings, setting_options
from gateway.presets.configured import configured_catalog


@click.command()
@click.argument("model")
@setting_options("models_preset", "models_dir")
def pull(model: str, **flags: Any) -> None:
    """Download a preset's model, or USER/REPO[:QUANT], and print where it is."""
    settings = read_settings(flags)
    catalog = configured_catalog(settings)
    preset = catalog.find(model)
    if not preset and "/" not in model:
        raise click.ClickException(
            f"{model} is neither USER/REPO nor one of {', '.join(list(catalog.presets)[:10])}"
        )
    if preset and preset.disabled:
        raise click.ClickException(preset.disabled)
    files = fetch_files(settings.cache, preset.worker.options if preset else {"hf-repo": model})
    paths = [files[name] for name in ("model", "mmproj", "model-draft") if name in files]
    click.echo("\n".join(paths) or f"{model} has nothing to pull")
