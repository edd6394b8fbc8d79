"""`llama-gateway check`: what a preset file would start, and what is wrong with it."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from backends.errors import BackendError
from backends.programs.binaries import find_binary
from backends.programs.flags import SECRET, arguments, binary_flags, known_flags
from backends.spec import WorkerSpec
from gateway.cli.options import read_settings
from gateway.cli.terminal import SEVERITY_COLOURS, print_line
from gateway.presets.catalog import Catalog
from gateway.presets.load import load_catalog
from gateway.presets.model import PresetError, Problem

_SECRET_FLAG = re.compile(r"--[\w-]*(key|token|password)|-hft", re.IGNORECASE)
_SECRET_VALUE = re.compile(r"([\w-]*(?:key|token|password))=.*", re.IGNORECASE)


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False), default="models.ini")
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
                if value not in (None, "", {}, ())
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
    if worker.command:
        return _without_secrets(worker.command)
    try:
        flags = binary_flags(binary) if binary else known_flags()
    except BackendError:
        flags = known_flags()  # The catalog has reported it.
    return [binary or "llama-server", *arguments(worker.options, flags)]


def _without_secrets(words: Sequence[str]) -> list[str]:
    shown = [_SECRET_VALUE.sub(r"\1=(hidden)", word) for word in words]
    after_flags = {at + 1 for at, word in enumerate(words) if _SECRET_FLAG.fullmatch(word)}
    return ["(hidden)" if at in after_flags else word for at, word in enumerate(shown)]


def _print(report: dict[str, Any]) -> None:
    for id, worker in report["workers"].items():
        print_line(f"worker {id}", bold=True)
        if worker["command"]:
            print_line(f"  {shlex.join(worker['command'])}")
        else:
            print_line(f"  at {', '.join(worker['urls'])}")
        for name in worker["models"]:
            print_line(f"  - {_model_line(name, report['models'][name])}")
        print_line("")
    for problem in report["problems"]:
        print_line(
            f"{problem['severity']}: {Problem(**problem)}", fg=SEVERITY_COLOURS[problem["severity"]]
        )
    severities = [problem["severity"] for problem in report["problems"]]
    counts = {"model": len(report["models"]), "worker": len(report["workers"])}
    counts |= {severity: severities.count(severity) for severity in SEVERITY_COLOURS}
    print_line(", ".join(_counted(count, noun) for noun, count in counts.items()))


def _model_line(name: str, model: dict[str, Any]) -> str:
    if model["aliases"]:
        name += f" (also {', '.join(model['aliases'])})"
    if model["disabled"]:
        return f"{name}  DISABLED"
    if model["profile"]:
        return f"{name}  {json.dumps(model['profile'], ensure_ascii=False)}"
    return name


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
