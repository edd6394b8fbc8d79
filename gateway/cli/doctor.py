"""`llama-gateway doctor`: what this machine offers, and what each model would take of it."""

import asyncio
import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import click

from backends.errors import BackendError
from backends.hardware import drivers
from backends.hardware.devices import list_devices
from backends.hardware.memory import MIB, host_memory, machine_memory, size_text
from backends.hub.fetch import fetch_files
from backends.placement.plan import Placement, plan
from backends.programs.advice import slow_build_notices
from backends.programs.binaries import binary_on_path, find_binary, present_binary, to_install
from backends.programs.command import own_command
from backends.programs.installs import finished_installs
from backends.programs.instructions import build_number
from backends.spec import WorkerSpec
from backends.workers.attached import find_server
from backends.workers.prompts.opening import ways_out_with_a_projector
from gateway.cli.options import MODEL_SETTINGS, read_settings, setting_options
from gateway.cli.terminal import SEVERITY_COLOURS, print_line
from gateway.presets.catalog import Catalog
from gateway.presets.configured import configured_catalog
from gateway.presets.model import PresetError, Problem
from gateway.routing.discovery import DNS_PREFIX
from gateway.settings import Settings

Json = dict[str, Any]
# The builds of llama.cpp that have been seen to refuse, and to save, with a projector loaded.
REFUSES_WITH_A_PROJECTOR = range(8224, 9222 + 1)
SAVES_WITH_A_PROJECTOR = 12651


@click.command()
@setting_options(*MODEL_SETTINGS, "llama_server", "memory_limit_mib")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def doctor(as_json: bool, **flags: Any) -> None:
    """Show binaries, devices and memory, and where each model would run.

    Downloads and installs nothing. Exits with 1 if there is an error.
    """
    report = _report(read_settings(flags))
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        _print(report)
    if any(problem["severity"] == "error" for problem in report["problems"]):
        raise SystemExit(1)


def _report(settings: Settings) -> Json:
    problems: list[Problem] = []
    default, catalog = None, Catalog()
    try:
        default = find_binary(settings.cache, settings.llama_server)
        catalog = configured_catalog(settings)
    except BackendError as error:
        problems.append(Problem("error", str(error)))
    except PresetError as error:
        problems.append(error.problem)
    problems += catalog.problems
    problems += [
        Problem("warning", f"[{name}] cannot be served: {preset.disabled}", model=name)
        for name, preset in catalog.presets.items()
        if preset.disabled and preset.source != "preset"
    ]
    enabled = {
        name: preset.worker for name, preset in catalog.presets.items() if not preset.disabled
    }
    workers = {spec.id: spec for spec in enabled.values()}
    placed = {id: _worker(spec, settings, problems) for id, spec in workers.items()}
    used = [worker["binary"] for worker in placed.values() if worker.get("binary")]
    notices = slow_build_notices(settings.cache, workers.values(), settings.llama_server)
    problems += [Problem("warning", notice) for notice in notices]
    others = [
        binary_on_path(),
        *(str(install.program) for install in finished_installs(settings.cache)),
    ]
    paths = dict.fromkeys(filter(None, [default, *used, *others]))
    return {
        "host": asdict(host_memory(settings.memory_limit_mib * MIB))
        | {"machine": machine_memory().total},
        "drivers": drivers.gpu_backends(),
        "binaries": [_binary(path, path == default or path in used, problems) for path in paths],
        "models": {name: placed[spec.id] for name, spec in enabled.items()},
        "problems": [asdict(problem) for problem in problems],
    }


def _binary(path: str, used: bool, problems: list[Problem]) -> Json:
    try:
        return {"path": path, "devices": [asdict(device) for device in list_devices(path, {})]}
    except BackendError as error:
        problems.append(Problem("error" if used else "warning", str(error)))
        return {"path": path, "devices": []}


def _worker(spec: WorkerSpec, settings: Settings, problems: list[Problem]) -> Json:
    if spec.urls:
        return {"note": "; ".join(_found_at(url, spec, problems) for url in spec.urls)}
    if spec.command:
        if not shutil.which(program := spec.command[0]):
            problems.append(Problem("error", f"[{spec.id}] there is no {program}", model=spec.id))
        return {"note": f"started by {program}"}
    binary = None
    try:
        binary = present_binary(settings.cache, spec, settings.llama_server)
        if binary is None:
            return {
                "note": f"the {to_install(settings.cache, spec)[0]} build is installed on first use"
            }
        options = _local_options(settings, spec.options)
        placement = plan(settings.cache, spec, binary, options, settings.memory_limit_mib * MIB)
    except BackendError as error:
        problems.append(Problem("error", f"[{spec.id}] {error}", model=spec.id))
        return {"binary": binary, "note": "cannot load"}
    warnings = _warnings(spec, placement)
    if settings.slot_cache_mib and spec.engine != "python":
        warnings += _projector_warnings(placement.binary, options)
    problems += [Problem("warning", f"[{spec.id}] {text}", model=spec.id) for text in warnings]
    where = {"binary": binary, "backend": placement.backend, "devices": placement.devices}
    if not options.get("model"):
        return where | {"note": "not downloaded yet, so its size is unknown"}
    return where | {
        "needs": placement.needs,
        "measured": placement.measured,
        "replicas": spec.replicas,
    }


def _found_at(url: str, spec: WorkerSpec, problems: list[Problem]) -> str:
    """A server that is down is no error, since it may only be started later."""
    if url.startswith(DNS_PREFIX):
        return f"attached to the servers of {url}"
    try:
        return f"attached to {asyncio.run(find_server(spec, url))}, at {url}"
    except BackendError as error:
        problems.append(Problem("warning", f"[{spec.id}] at {url}: {error}", model=spec.id))
        return f"cannot attach to {url} now"


def _local_options(settings: Settings, options: Mapping[str, str]) -> dict[str, str]:
    """The options that a load would use, without `model` if its files are not cached."""
    try:
        local = fetch_files(settings.cache, {**options, "offline": "true"})
    except BackendError:
        return {name: value for name, value in options.items() if name != "model"}
    del local["offline"]
    return local | {name: value for name, value in options.items() if name == "offline"}


def _warnings(spec: WorkerSpec, placement: Placement) -> list[str]:
    found = []
    unused = drivers.gpu_backends()
    left_to_us = spec.backend == "auto" and not spec.options.get("device")
    if unused and left_to_us and not placement.devices:
        found.append(
            "runs on the CPU although this machine has a GPU, "
            f"since {placement.binary} lists none; "
            f"run `{own_command()} install --backend {unused[0]}`, and configure no other binary"
        )
    for pool, need in placement.needs.items():
        memory, total = placement.memory[pool], need * spec.replicas
        amount = f"{size_text(total)} of {pool}"
        if total > memory.total:
            fix = "lower `replicas` or `ctx-size`"
            found.append(f"its replicas need {amount}, which has {size_text(memory.total)}; {fix}")
        elif total > memory.free:
            fix = "free some memory or lower `ctx-size`"
            if placement.moves_layers:
                fix += ", or llama.cpp offloads less"
            found.append(f"needs {amount}, where {size_text(memory.free)} is free now; {fix}")
    return found


def _projector_warnings(binary: str, options: Mapping[str, str]) -> list[str]:
    if not (options.get("mmproj") or options.get("mmproj-url")):
        return []
    build = build_number(binary)
    if build >= SAVES_WITH_A_PROJECTOR:
        return []
    if build in REFUSES_WITH_A_PROJECTOR:
        trouble = (
            f"loses its prompt caches when it is unloaded, since build {build} of llama.cpp "
            "cannot save them with a projector loaded."
        )
    else:
        trouble = (
            "may lose its prompt caches when it is unloaded. With a projector loaded, build "
            f"{REFUSES_WITH_A_PROJECTOR[-1]} of llama.cpp cannot save them and build "
            f"{SAVES_WITH_A_PROJECTOR} can. The number that {binary} reports does not settle it; "
            "the log says so at load if it cannot."
        )
    return [f"{trouble} {ways_out_with_a_projector()}"]


def _print(report: Json) -> None:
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
        print_line(f"  {binary['path']}{'' if binary['devices'] else ': no GPU'}")
        for device in binary["devices"]:
            print_line(
                f"    {device['name']}: {device['description']}, {_amount(device['memory'])}"
            )
    if not report["binaries"]:
        print_line("  none yet")
    print_line("Models", bold=True)
    for name, model in report["models"].items():
        parts = [" ".join([model["backend"], *model["devices"]])] if "backend" in model else []
        if "needs" in model:
            sizes = ", ".join(
                f"{size_text(need)} of {pool}" for pool, need in model["needs"].items()
            )
            each = f" for each of {model['replicas']} replicas" if model["replicas"] > 1 else ""
            parts.append(f"{'measured' if model['measured'] else 'estimated'} {sizes}{each}")
        print_line(f"  {name}: {'; '.join(filter(None, [*parts, model.get('note')]))}")
    for problem in report["problems"]:
        print_line(
            f"{problem['severity']}: {Problem(**problem)}", fg=SEVERITY_COLOURS[problem["severity"]]
        )
    if not report["problems"]:
        print_line("No problems found.")


def _amount(memory: Mapping[str, int]) -> str:
    return f"{size_text(memory['free'])} free of {size_text(memory['total'])}"
