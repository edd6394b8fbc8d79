"""`llama-gateway disk`: what is on disk, and freeing it."""

import json
from collections.abc import Iterator, Sequence
from typing import TypedDict

import click

from backends.cache import Cache
from backends.hardware.memory import size_text
from backends.open_files import OpenFiles
from backends.programs.command import own_command
from backends.usage import freeing
from backends.usage.items import Item, Kind, cache_items, model_items, other_items
from backends.usage.sizes import Tally, freed_by_deleting
from gateway.cli.client import Client, with_client
from gateway.cli.library import delete_model
from gateway.cli.options import read_settings
from gateway.cli.terminal import print_line, print_table, printable
from gateway.settings import Settings, state_folder

FREED_BY_NAME = (Kind.MODELS, Kind.BUILDS)


class Row(TypedDict):
    kind: Kind
    name: str
    size: int
    shared: int
    """More bytes of it, which are counted in an earlier row."""
    kept: str | None
    """Why `disk free` would not delete it."""
    paths: list[str]


@click.group(invoke_without_command=True, subcommand_metavar="[COMMAND]")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.pass_context
def disk(context: click.Context, as_json: bool) -> None:
    """Show what models, builds, saved prompts and leftovers take on disk."""
    if context.invoked_subcommand:
        if as_json:
            raise click.UsageError("--json is only for `disk` by itself")
        return
    rows = list(_measure(read_settings({})))
    totals = {kind.value: sum(row["size"] for row in rows if row["kind"] is kind) for kind in Kind}
    total = sum(totals.values())
    if as_json:
        click.echo(json.dumps({"items": rows, "kinds": totals, "total": total}, indent=2))
        return
    print_table([("KIND", "NAME", "SIZE", "NOTE"), *map(_cells, rows)])
    parts = ", ".join(f"{kind} {size_text(size)}" for kind, size in totals.items())
    click.echo(f"\nTotal {size_text(total)}: {parts}")
    click.echo(f"To delete some: {own_command()} disk free KIND [NAME]...", err=True)


def _measure(settings: Settings) -> Iterator[Row]:
    cache, tally, open_files = settings.cache, Tally(), OpenFiles()
    others = other_items(cache, state_folder(settings.state_dir))
    for item in (*model_items(cache), *cache_items(cache), *others):
        # A file in Hugging Face's cache is a link to its blob.
        size = tally.measure(item.paths, follow_links=item.kind in (Kind.MODELS, Kind.OTHER))
        yield {
            "kind": item.kind,
            "name": item.name,
            "size": size.own,
            "shared": 0 if item.kind is Kind.OTHER else size.shared,
            "kept": freeing.obstacle(cache, item, open_files),
            "paths": list(map(str, item.paths)),
        }


def _cells(row: Row) -> tuple[str, ...]:
    shared = f"and {size_text(row['shared'])} counted above" if row["shared"] else None
    note = "; ".join(filter(None, (shared, row["kept"])))
    return row["kind"], row["name"], size_text(row["size"]), note


@disk.command()
@click.argument("kind", type=click.Choice([kind.value for kind in Kind if kind is not Kind.OTHER]))
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@with_client
def free(client: Client, kind: str, names: tuple[str, ...], yes: bool) -> None:
    """Delete the models or builds that are named, or the saved prompts, or the leftovers.

    The names are those that `disk` shows. What is in use, or in another program's store, stays.
    """
    cache, wanted = read_settings({}).cache, Kind(kind)
    items = model_items(cache) if wanted is Kind.MODELS else cache_items(cache)
    chosen = _chosen(wanted, names, items)
    open_files = OpenFiles()
    obstacles = {item.name: freeing.obstacle(cache, item, open_files) for item in chosen}
    for name, reason in obstacles.items():
        if reason:
            print_line(f"{name} cannot be deleted: {reason}", err=True)
    unused = [item for item in chosen if not obstacles[item.name]]
    if not chosen:
        click.echo(f"There are no {kind} to delete")
    elif wanted is Kind.MODELS:
        _free_models(client, unused, items, yes)
    elif unused:
        _free_in_cache(cache, wanted, unused, yes)
    if unused != chosen:
        raise SystemExit(1)


def _chosen(kind: Kind, names: Sequence[str], items: list[Item]) -> list[Item]:
    of_kind = [item for item in items if item.kind is kind]
    known = [item.name for item in of_kind]
    listed = printable(", ".join(known)) or "none"
    if kind in FREED_BY_NAME and not names:
        raise click.UsageError(f"name the {kind} to delete; there are: {listed}")
    for name in names:
        if name not in known:
            raise click.ClickException(f"{printable(name)} is not one of the {kind}: {listed}")
    return [item for item in of_kind if item.name in names or not names]


def _free_models(client: Client, chosen: list[Item], items: list[Item], yes: bool) -> None:
    remaining = [item.model for item in items if item.model]
    for model in (item.model for item in chosen if item.model):
        delete_model(client, model, remaining, yes)
        remaining.remove(model)  # A projector goes with the last model that uses it.


def _free_in_cache(cache: Cache, kind: Kind, items: list[Item], yes: bool) -> None:
    names = [item.name for item in items]
    if not yes:
        size = freed_by_deleting(path for item in items for path in item.paths)
        click.confirm(f"Delete {', '.join(names)} ({size_text(size)})?", abort=True)
    size = freeing.free(cache, kind, names)
    click.echo(f"Deleted {', '.join(names)} ({size_text(size)})")
