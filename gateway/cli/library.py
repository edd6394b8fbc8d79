"""`ls`, `pull` and `rm`. They work with no gateway, and keep a running one up to date."""

import json
import shlex
from contextlib import suppress
from typing import Any

import click

from backends.hardware.memory import size_text
from backends.hub.fetch import cached_files, fetch_files
from backends.programs.command import own_command
from backends.stores.every import discover
from backends.stores.found import Findings, Found
from backends.stores.hugging_face import CONVERTED
from backends.stores.removal import plan_removal
from gateway.cli.client import Client, Conflict, NoGateway, with_client
from gateway.cli.options import MODEL_SETTINGS, read_settings, setting_options
from gateway.cli.terminal import print_line, print_table, printable
from gateway.presets.catalog import reference_of
from gateway.presets.configured import configured_catalog
from gateway.presets.inventory import Item, inventory
from gateway.presets.load import load_catalog
from gateway.settings import Settings

COLUMNS = ("NAME", "SOURCE", "SIZE", "QUANT", "FAMILY", "CONTEXT", "FITS", "STATE")


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@setting_options(*MODEL_SETTINGS)
@with_client
def ls(client: Client, as_json: bool, **flags: Any) -> None:
    """List the models of the running gateway, or else those that `serve` would offer."""
    listed = client.call_if_running("/admin/models") if set(flags.values()) == {None} else None
    if listed:
        items = listed["models"]
    else:
        settings = read_settings(flags)
        items = inventory(settings, configured_catalog(settings))
    if as_json:
        click.echo(json.dumps({"models": items}, indent=2))
        return
    print_table([COLUMNS, *map(_row, items)])
    for item in items:
        if item["reason"]:
            print_line(f"{item['name']}: {item['reason']}", err=True)


def _row(item: Item) -> tuple[str, ...]:
    purpose = "" if item["purpose"] in ("chat", None) else f" ({item['purpose']})"
    return (
        item["name"],
        item["source"],
        size_text(item["size"]) if item["size"] else "-",
        item["quantisation"] or "-",
        (item["family"] or "-") + purpose,
        f"{item['context']:,}" if item["context"] else "-",
        {True: "yes", False: "no", None: "-"}[item["fits"]],
        item["state"],
    )


@click.command()
@click.argument("model")
@setting_options("models_preset", "models_dir")
@with_client
def pull(client: Client, model: str, **flags: Any) -> None:
    """Download a preset's model, or USER/REPO[:QUANT], and print where it is."""
    settings = read_settings(flags)
    catalog = configured_catalog(settings)
    preset = catalog.named(model) if "/" in model else catalog.find(model)
    if preset and "/" in model and preset.source != "preset":
        preset = None  # The cache may hold only part of it.
    if not preset and "/" not in model:
        raise click.ClickException(
            f"{model} is neither USER/REPO nor one of {', '.join(list(catalog.presets)[:10])}"
        )
    if preset and preset.disabled:
        raise click.ClickException(preset.disabled)
    options = preset.worker.options if preset else {"hf-repo": reference_of(model)}
    files = fetch_files(settings.cache, options)
    paths = [files[name] for name in ("model", "mmproj", "model-draft") if name in files]
    click.echo("\n".join(paths) or f"{model} has nothing to pull")
    commands = [f"chat {shlex.quote(model)}"]
    if not _offer(client, None if preset else model):
        commands.insert(0, "serve")
    click.echo("Next: " + ", and then ".join(f"{own_command()} {c}" for c in commands), err=True)


def _offer(client: Client, reference: str | None) -> bool:
    """Ask a running gateway to serve the repository. Returns whether there is one."""
    try:
        if reference:
            client.call("/admin/models", {"model": reference})
        else:
            client.call("/health")
    except NoGateway as absence:
        if client.has_explicit_url:
            click.echo(f"No gateway was told: {absence.message}", err=True)
        return False
    except Conflict as fault:
        raise click.ClickException(f"the download is complete, but {fault.message}") from fault
    except click.ClickException as refusal:
        click.echo(f"The gateway at {client.url} was not told: {refusal.message}", err=True)
    return True


@click.command()
@click.argument("model")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@setting_options("models_preset")
@with_client
def rm(client: Client, model: str, yes: bool, **flags: Any) -> None:
    """Delete a model from the Hugging Face cache, or one that was converted."""
    settings = read_settings(flags)
    everything = discover(settings.cache).models
    found = _on_disk(model, settings, everything)
    removal = plan_removal(found, everything)
    removal.require_unused()
    what = f"{printable(found.name)} ({size_text(removal.size)})"
    if not yes:
        click.confirm(f"Delete {what}?", abort=True)
    removal.carry_out()
    click.echo(f"Deleted {what}")
    if found.source == CONVERTED:
        click.echo("The weights that it was made from stay in the Hugging Face cache.", err=True)
    with suppress(click.ClickException):
        client.call("/admin/models")  # This makes a running gateway scan the stores again.


def _on_disk(name: str, settings: Settings, everything: list[Found]) -> Found:
    """Finds a model's files by their name in a store, or by a preset that uses them."""
    in_stores = load_catalog(None, findings=Findings(everything))
    if preset := in_stores.named(name):
        return next(found for found in everything if found.name == preset.name)
    if not (preset := configured_catalog(settings).named(name)):
        raise click.ClickException(f"there is no model {name}; `ls` lists them")
    path = cached_files(settings.cache, preset.worker.options).get("model")
    for found in everything:
        if path and found.keys.get("model") == path:
            return found
    raise click.ClickException(f"{name} has no file in the Hugging Face cache or in ours")
