"""The report of `doctor`: what this machine offers, and what each model takes of it. It blocks."""

import asyncio
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from backends.cache import Cache
from backends.errors import BackendError
from backends.hardware import drivers
from backends.hardware.devices import list_devices
from backends.hardware.memory import MIB, host_memory, machine_memory, size_text
from backends.hub.fetch import cached_files, fetch_files
from backends.placement.plan import Placement, plan
from backends.programs.advice import build_notices
from backends.programs.binaries import binary_on_path, find_binary, present_binary, to_install
from backends.programs.command import own_command
from backends.programs.installs import finished_installs, install_of
from backends.programs.instructions import build_number
from backends.spec import WorkerSpec
from backends.workers.attached import find_server
from backends.workers.prompts.opening import ways_out_with_a_projector
from gateway.presets.catalog import Catalog
from gateway.presets.model import Problem
from gateway.routing.discovery import DNS_PREFIX
from gateway.settings import Settings

Json = dict[str, Any]
# The builds of llama.cpp that have been seen to refuse, and to save, with a projector loaded.
REFUSES_WITH_A_PROJECTOR = range(8224, 9222 + 1)
SAVES_WITH_A_PROJECTOR = 12651


def checkup(
    settings: Settings,
    catalog: Catalog,
    running: Mapping[str, Placement],
    known: Sequence[Problem] = (),
) -> Json:
    """`running` has the placement of each loaded worker, by its id. The others are planned.

    `known` are the problems that the caller has found.
    """
    cache, problems, default = settings.cache, [*known], None
    try:
        default = find_binary(cache, settings.llama_server)
    except BackendError as error:
        problems.append(Problem("error", str(error)))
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
    placed = {id: _worker(spec, settings, running, problems) for id, spec in workers.items()}
    used = {each["binary"]: workers[id] for id, each in placed.items() if each.get("binary")}
    loaded = [placement.binary for placement in running.values() if placement.binary]
    notices = build_notices(cache, workers.values(), settings.llama_server, loaded)
    problems += [Problem("warning", notice) for notice in notices]
    others = [binary_on_path(), *(str(install.program) for install in finished_installs(cache))]
    binaries = [
        _binary(path, path == default or path in used, problems)
        | _build(cache, path, used.get(path))
        for path in dict.fromkeys(filter(None, [default, *used, *others]))
    ]
    return {
        "version": version("llama-gateway"),
        "host": asdict(host_memory(settings.memory_limit_mib * MIB))
        | {"machine": machine_memory().total},
        "drivers": drivers.gpu_backends(),
        "binaries": binaries,
        "models": {name: placed[spec.id] for name, spec in enabled.items()},
        "problems": [asdict(problem) for problem in dict.fromkeys(problems)],
    }


def _build(cache: Cache, path: str, user: WorkerSpec | None) -> Json:
    if install := install_of(cache, path):
        return {"build": install.build, "install": str(install)}
    number = 0 if user and user.engine == "python" else build_number(path)
    return {"build": str(number) if number else None, "install": None}


def _binary(path: str, used: bool, problems: list[Problem]) -> Json:
    try:
        devices = list_devices(path, {}, fresh=True)
        return {"path": path, "devices": [asdict(device) for device in devices]}
    except BackendError as error:
        problems.append(Problem("error" if used else "warning", str(error)))
        return {"path": path, "devices": []}


def _worker(
    spec: WorkerSpec, settings: Settings, running: Mapping[str, Placement], problems: list[Problem]
) -> Json:
    if spec.urls:
        return {"note": "; ".join(_found_at(url, spec, problems) for url in spec.urls)}
    if spec.command:
        if not shutil.which(program := spec.command[0]):
            problems.append(Problem("error", f"[{spec.id}] there is no {program}", model=spec.id))
        return {"note": f"started by {program}"}
    binary, placement = None, running.get(spec.id)
    try:
        if placement is None:
            binary = present_binary(settings.cache, spec, settings.llama_server)
            if binary is None:
                backend = to_install(settings.cache, spec)[0]
                return {"note": f"the {backend} build is installed on first use"}
            options = _local_options(settings, spec.options)
            limit = settings.memory_limit_mib * MIB
            placement = plan(settings.cache, spec, binary, options, limit, asks_build=False)
    except BackendError as error:
        problems.append(Problem("error", f"[{spec.id}] {error}", model=spec.id))
        return {"binary": binary, "note": "cannot load"}
    # A gateway frees the memory of its other workers when a model needs it.
    warnings = _warnings(spec, placement, checks_free_memory=not running)
    if settings.slot_cache_mib and spec.engine != "python":
        warnings += _projector_warnings(placement.binary, placement.options)
    problems += [Problem("warning", f"[{spec.id}] {text}", model=spec.id) for text in warnings]
    where = {"binary": placement.binary, "backend": placement.backend, "devices": placement.devices}
    if spec.id not in running and not placement.options.get("model"):
        return where | {"note": "not fetched yet, so its size is unknown"}
    return where | {
        "needs": placement.counted_once(placement.needs),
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
    """The options that a load would use, without `model` if its files have not been fetched."""
    without_model = {name: value for name, value in options.items() if name != "model"}
    try:
        # Even offline, a first fetch may convert a checkpoint, which takes minutes.
        if options.get("hf-repo") and "model" not in cached_files(settings.cache, options):
            return without_model
        local = fetch_files(settings.cache, {**options, "offline": "true"})
    except BackendError:
        return without_model
    del local["offline"]
    return local | {name: value for name, value in options.items() if name == "offline"}


def _warnings(spec: WorkerSpec, placement: Placement, checks_free_memory: bool) -> list[str]:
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
        elif checks_free_memory and total > memory.free:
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
