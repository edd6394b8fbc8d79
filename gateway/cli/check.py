"""`llama-gateway check`: what a preset file would start, and what is wrong with it."""

import json
import os
import shlex
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from backends.errors import BackendError
from backends.programs.binaries import find_binary
from backends.programs.flags import SECRET, arguments, binary_flags, known_flags
from backends.spec import WorkerSpec
from gateway.cli.options import read_settings
from gateway.presets.catalog import Catalog
from gateway.presets.load import load_catalog
from gateway.presets.model import PresetError, Problem

_COLOURS = {"error": "red", "warning": "yellow"}


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.argument("worker_args", nargs=-1, metavar="[-- LLAMA-SERVER FLAGS]")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option(
    "--models-dir", type=click.Path(path_type=Path), help="A folder of GGUF files to serve as well."
)
def check(file: Path, worker_args: tuple[str, ...], as_json: bool, models_dir: Path | None) -> None:
    """Show the workers that a preset file needs, and all its problems.

    Starts no worker and downloads nothing. Exits with 1 if there is an error.
    """
    problems, binary = [], None
    try:
        binary = find_binary(read_settings({}).cache, os.environ.get("LLAMA_GATEWAY_LLAMA_SERVER"))
    except BackendError as error:
        problems.append(Problem("warning", str(error)))
    try:
        catalog = load_catalog(
            file,
            models_dir=models_dir,
            worker_args=worker_args,
            binary=binary,
            missing_file="warning",
        )
    except PresetError as error:
        catalog = Catalog(problems=[error.problem])
    report = _report(replace(catalog, problems=problems + catalog.problems), binary)
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        _print(report)
    if any(problem.severity == "error" for problem in catalog.problems):
        raise SystemExit(1)


def _report(catalog: Catalog, binary: str | None) -> dict[str, Any]:
    workers = {id: _worker(worker, binary) for id, worker in catalog.workers.items()}
    models = {}
    for name, preset in catalog.presets.items():
        workers[preset.worker.id]["models"].append(name)
        models[name] = {
            "worker": preset.worker.id,
            "aliases": preset.aliases,
            "disabled": preset.disabled,
            "profile": {
                key: value
                for key, value in asdict(preset.profile).items()
                if value not in (None, "", {})
            },
        }
    return {
        "models": models,
        "workers": workers,
        "problems": [asdict(problem) for problem in catalog.problems],
    }


def _worker(worker: WorkerSpec, default_binary: str | None) -> dict[str, Any]:
    return {
        "models": [],
        "options": {
            name: "(hidden)" if name in SECRET else value for name, value in worker.options.items()
        },
        "urls": worker.urls,
        "command": None if worker.urls else _command(worker, worker.binary or default_binary),
        "load_on_startup": worker.load_on_startup,
    }


def _command(worker: WorkerSpec, binary: str | None) -> list[str]:
    try:
        flags = binary_flags(binary) if binary else known_flags()
    except BackendError:
        flags = known_flags()  # The catalog has reported it.
    return [binary or "llama-server", *arguments(worker.options, flags)]


def _print(report: dict[str, Any]) -> None:
    for id, worker in report["workers"].items():
        _line(f"worker {id}", bold=True)
        _line(
            "  "
            + (
                shlex.join(worker["command"])
                if worker["command"]
                else "at " + ", ".join(worker["urls"])
            )
        )
        for name in worker["models"]:
            model = report["models"][name]
            aliases = f" (also {', '.join(model['aliases'])})" if model["aliases"] else ""
            profile = (
                f"  {json.dumps(model['profile'], ensure_ascii=False)}" if model["profile"] else ""
            )
            _line(f"  - {name}{aliases}{'  DISABLED' if model['disabled'] else profile}")
        _line("")
    for problem in report["problems"]:
        _line(f"{problem['severity']}: {Problem(**problem)}", fg=_COLOURS[problem["severity"]])
    counts = {"model": len(report["models"]), "worker": len(report["workers"])}
    counts |= {
        kind: sum(problem["severity"] == kind for problem in report["problems"])
        for kind in _COLOURS
    }
    _line(", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items()))


def _line(text: str, bold: bool = False, fg: str | None = None) -> None:
    # A file's text must not reach the terminal as control codes.
    click.secho(
        "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text),
        bold=bold,
        fg=fg,
    )
