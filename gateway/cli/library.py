"""`ls`, `pull` and `rm`. They work with no gateway, and keep a running one up to date."""

import json
import os
import shlex
import sys
from contextlib import suppress
from itertools import groupby
from typing import Any

import click

from backends.hardware.memory import size_text
from backends.hub.fetch import cached_files, fetch_files
from backends.hub.layout import is_same_file
from backends.programs.command import own_command
from backends.stores.every import discover
from backends.stores.found import Findings, Found
from backends.stores.hugging_face import CONVERTED, HUGGING_FACE
from backends.stores.removal import plan_removal
from gateway.cli.client import Client, Conflict, NoGateway, with_client
from gateway.cli.options import MODEL_SETTINGS, read_settings, setting_options
from gateway.cli.terminal import print_line, print_table, printable
from gateway.presets.catalog import REPOSITORY, reference_of
from gateway.presets.configured import configured_catalog
from gateway.presets.inventory import Item, inventory
from gateway.presets.load import load_catalog
from gateway.presets.pulling import options_to_pull, pulled_paths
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
    """Download a model that `ls` lists, or USER/REPO[:QUANT], and print where it is."""
    served = _served_models(client, flags)
    item = (served or {}).get(model)
    if item and not _needs_another_copy(model, item["source"], item["state"] == "disabled"):
        _print_paths(model, _pull_by_gateway(client, model))
        is_running = True
    else:
        is_running = _pull_here(client, model, read_settings(flags), served)
    commands = [*([] if is_running else ["serve"]), f"chat {shlex.quote(model)}"]
    click.echo("Next: " + ", and then ".join(f"{own_command()} {c}" for c in commands), err=True)


def _served_models(client: Client, flags: dict[str, Any]) -> dict[str, Item] | None:
    """What `ls` shows from a running gateway, by name. None if `ls` would not show a gateway's."""
    if set(flags.values()) != {None}:
        return None
    try:
        return {item["name"]: item for item in client.call("/admin/models")["models"]}
    except NoGateway:
        return None
    except click.ClickException:
        return {}  # Without an admin's key, the cache can still be changed.


def _needs_another_copy(name: str, source: str, is_disabled: bool) -> bool:
    """Whether another program's unusable model has the name of a repository that may do better."""
    is_repository = bool(REPOSITORY.fullmatch(reference_of(name)))
    return is_repository and is_disabled and source not in ("preset", HUGGING_FACE)


def _pull_by_gateway(client: Client, model: str) -> list[str]:
    """Only the gateway knows its presets' files and tokens, and the cache that it reads."""
    events = client.events("/admin/pull", {"model": model})
    for (step, total), group in groupby(events, lambda each: (each.get("step"), each.get("total"))):
        if step is None:
            last = next(group)
            if "error" in last:
                raise click.ClickException(printable(last["error"]["message"], prose=True))
            return list(last["paths"])
        if total:
            with click.progressbar(length=total, label=printable(step), file=sys.stderr) as bar:
                for event in group:
                    bar.update(event["done"] - bar.pos)
    raise click.ClickException(f"the answer of {client.url} broke off; try again")


def _pull_here(
    client: Client, model: str, settings: Settings, served: dict[str, Item] | None
) -> bool:
    """Returns whether a gateway runs."""
    catalog = configured_catalog(settings)
    preset = catalog.named(model) if "/" in model else catalog.find(model)
    if preset and preset.source != "preset" and REPOSITORY.fullmatch(reference_of(model)):
        is_listed = served is None and preset.name == model
        if not is_listed or _needs_another_copy(model, preset.source, bool(preset.disabled)):
            preset = None  # The name means the repository, and not a store's copy of it.
    if not preset and "/" not in model:
        names = printable(", ".join(list(served or catalog.presets)[:10]))
        raise click.ClickException(f"{model} is neither USER/REPO nor one of {names}")
    options = options_to_pull(preset) if preset else {"hf-repo": reference_of(model)}
    _print_paths(model, pulled_paths(fetch_files(settings.cache, options)))
    return _offer(client, None if preset else model)


def _print_paths(model: str, paths: list[str]) -> None:
    click.echo("\n".join(paths) or f"{model} has nothing to pull")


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
@setting_options("models_preset", "models_dir")
@with_client
def rm(client: Client, model: str, yes: bool, **flags: Any) -> None:
    """Delete a model from the Hugging Face cache, or one that was converted."""
    settings = read_settings(flags)
    everything = discover(settings.cache).models
    found = _on_disk(model, settings, everything, _served_models(client, flags) or {})
    delete_model(client, found, everything, yes)


def delete_model(client: Client, found: Found, everything: list[Found], yes: bool) -> None:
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


def _on_disk(
    name: str, settings: Settings, everything: list[Found], served: dict[str, Item]
) -> Found:
    """A name means what `ls` shows under it, and only otherwise what a store calls so."""
    if name in served:
        return _with_file(name, served[name]["path"], everything)
    preset = configured_catalog(settings).named(name)
    if not preset or preset.name != name:
        in_stores = load_catalog(None, findings=Findings(everything))
        preset = in_stores.named(name) or preset
    if not preset:
        raise click.ClickException(f"there is no model {name}; `ls` lists them")
    path = cached_files(settings.cache, preset.worker.options).get("model")
    return _with_file(name, path, everything)


def _with_file(name: str, path: str | None, everything: list[Found]) -> Found:
    if not path:
        raise click.ClickException(f"{name} has no file on this machine, so none can be deleted")
    for found in everything:
        if is_same_file(os.path.normpath(found.keys.get("model", "")), os.path.normpath(path)):
            return found
    raise click.ClickException(
        f"{name} is {printable(path)}, which is neither in this user's Hugging Face cache nor in "
        "ours; delete it yourself if you no longer want it"
    )
