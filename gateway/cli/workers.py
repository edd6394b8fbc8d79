"""`ps`, `load`, `unload`, `logs` and `cancel`."""

import json
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import click

from backends.hardware.memory import size_text
from gateway.cli.client import Client, with_client
from gateway.cli.terminal import print_line, print_table, printable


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
    print_table(rows)
    for job in report["jobs"]:
        share = f" {job['done_bytes'] / job['total_bytes']:.0%}" if job["total_bytes"] else ""
        size = f" of {size_text(job['total_bytes'])}" if share else ""
        print_line(f"{job['id']}  {job['what']}: {job['step'] or 'starting'}{share}{size}")
    notes = [
        f"{worker['worker']}: {note}"
        for worker in report["workers"]
        for note in filter(None, (worker["error"], worker.get("placement_warning")))
    ]
    notes += report["problems"]
    if report["reload_error"]:
        notes.append(f"The last edit was not applied: {report['reload_error']}")
    for note in notes:
        click.echo(printable(note, prose=True), err=True)


def _row(worker: dict[str, Any]) -> tuple[str, ...]:
    size = sum(worker["memory_bytes"].values())
    failed = worker["error"] and worker["state"] == "unloaded"
    device = ",".join(worker["devices"]) or worker["backend"] or "-"
    if worker["devices"] and worker.get("gpu_layers") != worker.get("layers"):
        device += f" ({worker['gpu_layers']}/{worker['layers']} layers)"
    return (
        ", ".join(worker["models"]) or f"{worker['worker']} (old)",
        "failed" if failed else worker["state"],
        device,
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
@click.argument("model", required=False)
@click.option("--all", "every", is_flag=True, help="Unload every model.")
@with_client
def unload(client: Client, model: str | None, every: bool) -> None:
    """Unload a model once its running answers have ended."""
    if every == bool(model):
        raise click.UsageError("name a model, or give --all")
    for name in [model] if model else _running_models(client):
        client.call("/models/unload", {"model": name, "wait": True})
        print_line(f"{name} is unloaded")


def _running_models(client: Client) -> Iterator[str]:
    """One model of each running worker. The list is read again after each slow unload."""
    seen = set()
    while True:
        workers = client.call("/admin/workers")["workers"]
        running = (each for each in workers if each["state"] in ("loading", "loaded"))
        names = [name for each in running for name in each["models"][:1] if name not in seen]
        if not names:
            return
        seen.add(names[0])
        yield names[0]


@click.command()
@click.argument("id")
@with_client
def cancel(client: Client, id: str) -> None:
    """Cancel a request that `requests` lists, or a download that `ps` lists."""
    client.call("/admin/cancel", {"id": id})
    print_line(f"{id} is cancelled")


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
