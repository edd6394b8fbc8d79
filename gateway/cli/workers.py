"""`ps`, `load`, `unload` and `logs`."""

import json
import time
from typing import Any
from urllib.parse import quote

import click

from gateway.cli.client import Client, with_client
from gateway.cli.terminal import printable


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@with_client
def ps(client: Client, as_json: bool) -> None:
    """Show the workers of a running gateway."""
    report = client.call("/admin/workers")
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    rows: list[tuple[str, ...]] = [("MODELS", "STATE", "DEVICE", "MEMORY", "BUSY", "QUEUED")]
    rows += [_row(worker) for worker in report["workers"]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )
    notes = [
        f"{worker['worker']}: {worker['error']}" for worker in report["workers"] if worker["error"]
    ]
    notes += report["problems"]
    if report["reload_error"]:
        notes.append(f"The last edit was not applied: {report['reload_error']}")
    for note in notes:
        click.echo(printable(note, prose=True), err=True)


def _row(worker: dict[str, Any]) -> tuple[str, ...]:
    size = sum(worker["memory_bytes"].values())
    failed = worker["error"] and worker["state"] == "unloaded"
    return (
        printable(", ".join(worker["models"]) or f"{worker['worker']} (old)"),
        "failed" if failed else worker["state"],
        ",".join(worker["devices"]) or worker["backend"] or "-",
        f"{size >> 20:,} MiB" if size else "-",
        f"{worker['busy']}/{worker['slots']}",
        str(worker["queued"]),
    )


@click.command()
@click.argument("model")
@with_client
def load(client: Client, model: str) -> None:
    """Load a model, and wait until it is ready."""
    client.call("/models/load", {"model": model, "wait": True})
    click.echo(f"{model} is loaded")


@click.command()
@click.argument("model")
@with_client
def unload(client: Client, model: str) -> None:
    """Unload a model once its running answers have ended."""
    client.call("/models/unload", {"model": model, "wait": True})
    click.echo(f"{model} is unloaded")


@click.command()
@click.argument("model")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines.")
@with_client
def logs(client: Client, model: str, follow: bool) -> None:
    """Print the last lines that a model's worker wrote."""
    printed: dict[int, int] = {}
    while True:
        replicas = client.call(f"/admin/logs?model={quote(model, safe='')}")["replicas"]
        for index, log in enumerate(replicas):
            prefix = f"[{index}] " if len(replicas) > 1 else ""
            new = log["total"] - printed.get(index, 0)
            for line in log["lines"][-new:] if new > 0 else ():
                click.echo(prefix + printable(line, prose=True))
            printed[index] = log["total"]
        if not follow:
            return
        time.sleep(0.5)
