"""`llama-gateway doctor`: asks a running gateway for its report, or makes one for this shell."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import click

from backends.errors import BackendError
from backends.hardware.memory import size_text
from gateway.checkup import Json, checkup
from gateway.cli.client import Client, with_client
from gateway.cli.options import MODEL_SETTINGS, as_flags, read_settings, setting_options
from gateway.cli.terminal import SEVERITY_COLOURS, print_line
from gateway.presets.catalog import Catalog
from gateway.presets.configured import configured_catalog
from gateway.presets.model import PresetError, Problem
from gateway.settings import Settings

LOCAL_HINT = "`doctor --local` describes what this shell would start, and asks no gateway."


@click.command()
@setting_options(*MODEL_SETTINGS, "llama_server", "backend", "memory_limit_mib")
@click.option("--local", is_flag=True, help="Ask no gateway, as with any of the flags above.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@with_client
def doctor(client: Client, local: bool, as_json: bool, **flags: Any) -> None:
    """Show binaries, devices and memory, and where each model runs.

    It describes the running gateway, or else what `serve` would start from this shell.
    Downloads and installs nothing. Exits with 1 if there is an error.
    """
    asks = not (local or as_flags(flags))
    report = _of_gateway(client) if asks else None
    if report is None:
        report = _of_shell(read_settings(flags), client.url if asks else None)
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        _print(report)
    if any(problem["severity"] == "error" for problem in report["problems"]):
        raise SystemExit(1)


def _of_gateway(client: Client) -> Json | None:
    try:
        report = client.call_if_running("/admin/doctor")
    except click.ClickException as error:
        raise click.ClickException(f"{error.message}\n{LOCAL_HINT}") from error
    if report is None:
        return None
    rows = client.call("/admin/workers")["workers"]
    # Replicas of one worker often have the same problem.
    problems = dict.fromkeys(problem for row in rows for problem in _problems_of(row))
    report["problems"] += map(asdict, problems)
    return {"describes": "gateway", "url": client.url, **report, "workers": rows}


def _problems_of(row: Json) -> list[Problem]:
    name, found = row["worker"], []
    if warning := row.get("placement_warning"):
        found.append(Problem("warning", f"[{name}] {warning}", model=name))
    # The report has its own warning of an attached server that is down.
    if row["error"] and row["backend"] != "attached":
        message, has_failed = f"[{name}] {row['error']}", row["state"] == "unloaded"
        found.append(Problem("error" if has_failed else "warning", message, model=name))
    return found


def _of_shell(settings: Settings, asked_url: str | None) -> Json:
    catalog, problems = Catalog(), []
    try:
        catalog = configured_catalog(settings)
    except BackendError as error:
        problems.append(Problem("error", str(error)))
    except PresetError as error:
        problems.append(error.problem)
    report = checkup(settings, catalog, {}, problems)
    return {"describes": "shell", "url": asked_url, **report, "workers": []}


def _print(report: Json) -> None:
    print_line(_subject(report), bold=True)
    print_line(f"Version: {report['version']}")
    host = report["host"]
    limit = (
        f" (a limit; the machine has {size_text(host['machine'])})"
        if host["total"] < host["machine"]
        else ""
    )
    print_line(f"Host memory: {_amount(host)}{limit}")
    print_line(f"GPU drivers: {', '.join(report['drivers']) or 'none found'}")
    print_line("Binaries", bold=True)
    for binary in report["binaries"]:
        build = binary["install"] or f"build {binary['build'] or 'unknown'}"
        print_line(f"  {binary['path']} ({build}){'' if binary['devices'] else ': no GPU'}")
        for device in binary["devices"]:
            print_line(
                f"    {device['name']}: {device['description']}, {_amount(device['memory'])}"
            )
    if not report["binaries"]:
        print_line("  none yet")
    print_line("Models", bold=True)
    for name, model in report["models"].items():
        rows = [row for row in report["workers"] if name in row["models"]]
        parts = [_running(row) for row in rows if row["state"] != "unloaded"]
        parts = parts or ["unloaded" if rows else "", *_planned(model)]
        print_line(f"  {name}: {'; '.join(filter(None, [*parts, model.get('note')]))}")
    for problem in report["problems"]:
        print_line(
            f"{problem['severity']}: {Problem(**problem)}", fg=SEVERITY_COLOURS[problem["severity"]]
        )
    if not report["problems"]:
        print_line("No problems found.")


def _subject(report: Json) -> str:
    if report["describes"] == "gateway":
        return f"This describes the gateway that is running at {report['url']}."
    why = f"No gateway answers at {report['url']}." if report["url"] else "No gateway was asked."
    return f"This describes what `serve` would start from this shell. {why}"


def _running(row: Json) -> str:
    where = " ".join(filter(None, [row["backend"], *row["devices"]]))
    state = row["state"] if where in ("", "attached") else f"{row['state']} on {where}"
    return ", ".join(filter(None, [state, _sizes(row["memory_bytes"])]))


def _planned(model: Json) -> list[str]:
    parts = [" ".join([model["backend"], *model["devices"]])] if "backend" in model else []
    if "needs" in model:
        each = f" for each of {model['replicas']} replicas" if model["replicas"] > 1 else ""
        parts.append(
            f"{'measured' if model['measured'] else 'estimated'} {_sizes(model['needs'])}{each}"
        )
    return parts


def _sizes(needs: Mapping[str, int]) -> str:
    return ", ".join(f"{size_text(need)} of {pool}" for pool, need in needs.items())


def _amount(memory: Mapping[str, int]) -> str:
    return f"{size_text(memory['free'])} free of {size_text(memory['total'])}"
