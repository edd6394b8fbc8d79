"""Turns a preset file, a models folder and shared flags into a catalog."""

import os
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from backends.errors import BackendError
from backends.programs.flags import Flags, binary_flags, known_flags
from backends.programs.refusals import refused_values
from backends.spec import WorkerSpec
from backends.stores.folder import FOLDER, in_folder
from backends.stores.found import Findings, Found
from gateway.presets.catalog import Catalog, fold
from gateway.presets.context_advice import context_advice
from gateway.presets.document import SHARED, Entry, Section
from gateway.presets.keys import ALIASES, EXTENDS, Scope
from gateway.presets.layer import Layer
from gateway.presets.model import MissingFile, Preset, Problem, Profile, Severity
from gateway.presets.outline import Outline, take_router_keys
from gateway.presets.patterns import is_pattern
from gateway.presets.resolve import Resolved, no_source, resolve, set_default_backend
from gateway.presets.sources import argument_section, file_sections
from gateway.presets.starter import starter_preset

NO_FOLDER = "cannot list the models folder"


def load_catalog(
    path: Path | None,
    *,
    left_out: Collection[str] = (),
    models_dir: Path | None = None,
    worker_args: Sequence[str] = (),
    backend: str = "auto",
    binary: str | None = None,
    missing_file: Severity = "error",
    findings: Findings | None = None,
    binary_for: Callable[[WorkerSpec], str | None] | None = None,
) -> Catalog:
    """Reads no model and starts no server. An error disables only the models that it touches.

    `binary_for` gives the program that would run a worker, where that may differ from `binary`.
    Raises PresetError if the file cannot be read at all.
    """
    problems: list[Problem] = []
    flags = _default_flags(binary, problems)
    outline = Outline(missing_file)
    for section in file_sections(path) if path else ():
        if section.name not in left_out:
            outline.add(section)
    skipped = list(findings.skipped if findings else ())
    if folder := models_dir or outline.router.get("models-dir"):
        try:
            in_it = in_folder(Path(folder).expanduser())
            outline.add_found(in_it.models)
            skipped += in_it.skipped
        except (OSError, RuntimeError) as error:
            cause = getattr(error, "strerror", error)
            problems.append(MissingFile(missing_file, f"{NO_FOLDER}: {cause}", str(folder)))
    outline.add_found(findings.models if findings else ())
    problems += [Problem("warning", f"skipped: {each.reason}", str(each.path)) for each in skipped]
    if not outline.router.get("models-max", "0").isdecimal():
        del outline.router["models-max"]
        problems.append(
            Problem("error", "models-max must be a whole number, or 0 for no limit", str(path))
        )
    overrides = outline.read(argument_section(worker_args, flags))
    for name in take_router_keys(overrides):
        overrides.section.report(
            "warning", f"--{name} is not a worker's flag and is ignored; put it before --", None
        )

    models = _models(outline, overrides, flags, missing_file)
    for name, model in models.items():
        set_default_backend(model, backend)
        _check_values(name, model, binary_for or (lambda spec: spec.binary or binary))
    if path and not models:
        message = "the file names no model; add one, or give --models-dir"
        problems.append(Problem("warning", message, str(path)))

    aliases = _with_found_aliases(_aliases(models, problems), outline)
    workers = _workers(models)
    has_own_file = path not in (None, starter_preset())
    presets = {
        name: _preset(
            name, model, workers[name], aliases[name], outline.found.get(name), has_own_file
        )
        for name, model in models.items()
    }
    problems += [problem for section in outline.sections for problem in section.problems]
    # A faulty model from a store is listed as disabled. That is no error in the user's presets.
    faulty = {name for name, found in outline.found.items() if found.fault}
    problems += [
        problem
        for name, model in models.items()
        if name not in faulty
        for problem in model.problems
    ]
    problems = sorted(
        dict.fromkeys(problems), key=lambda problem: (problem.file or "", problem.line or 0)
    )
    workers_by_id = {worker.id: worker for worker in workers.values()}
    files = [file for section in outline.sections for file in section.files]
    files += [os.path.expanduser(folder)] if folder else []
    catalog = Catalog(presets, workers_by_id, problems, outline.router, tuple(dict.fromkeys(files)))
    for name, model in models.items():
        fallback = model.settings.get(("profile", "fallback"))
        if fallback and not catalog.find(fallback.value):
            message = f"the fallback {fallback.value} is no model here, and is ignored"
            problems.append(Problem("error", message, fallback.section.file, fallback.line, name))
    return catalog


def _models(
    outline: Outline, overrides: Layer, flags: Flags, missing_file: Severity
) -> dict[str, Resolved]:
    bases = {base.section.name for base in map(outline.parent, outline.models.values()) if base}
    models: dict[str, Resolved] = {}
    # Many models are trained for more context than a machine has the memory for. Those of the
    # models folder are left to llama.cpp, as in its router.
    fitted = {name for name, found in outline.found.items() if found.source != FOLDER}
    fitting = outline.read(Section(SHARED, entries=[Entry("max-ctx-size", "auto")]))
    for name, layer in outline.models.items():
        ancestry = outline.ancestry(layer)
        defaults = [fitting] if any(each.section.name in fitted for each in ancestry) else []
        layers = [*defaults, outline.shared, *ancestry, overrides]
        model = resolve(layers, layer, flags, missing_file)
        # A section's own error may be why it has no model file, and says more.
        has_error = any(problem.severity == "error" for problem in layer.section.problems)
        if not model.has_source and not has_error:
            if name in bases:
                continue  # It only holds keys for others to extend.
            line = layer.section.line or next((entry.line for entry in layer.section.entries), None)
            model.problems.append(
                layer.section.problem(missing_file, no_source(name), line, MissingFile)
            )
        models[name] = model
    return models


def _check_values(
    name: str, model: Resolved, binary_for: Callable[[WorkerSpec], str | None]
) -> None:
    """A binary that is absent or broken cannot be asked, and the load reports that."""
    spec = _own_worker(name, model)
    if spec.is_external or spec.engine == "python":
        return
    with suppress(BackendError):
        for flag, reason in refused_values(spec.options, lambda: binary_for(spec)).items():
            message = f"llama-server refuses this value of {flag}: {reason}"
            model.report("error", message, model.settings["option", flag])


def _own_worker(name: str, model: Resolved) -> WorkerSpec:
    return WorkerSpec(name, _values(model, "option"), **_values(model, "worker"))


def _default_flags(binary: str | None, problems: list[Problem]) -> Flags:
    try:
        return binary_flags(binary) if binary else known_flags()
    except BackendError as error:
        problems.append(Problem("warning", str(error)))
        return known_flags()


def _values(model: Resolved, scope: Scope) -> dict[str, Any]:
    return {
        name: setting.value for (place, name), setting in model.settings.items() if place == scope
    }


def _fault(model: Resolved) -> str | None:
    return next((str(problem) for problem in model.problems if problem.severity == "error"), None)


def _preset(
    name: str,
    model: Resolved,
    worker: WorkerSpec,
    aliases: tuple[str, ...],
    found: Found | None,
    has_own_file: bool,
) -> Preset:
    fault = (found and found.fault) or _fault(model)
    source, advice = found.source if found else "preset", context_advice(model, has_own_file)
    return Preset(name, worker, _profile(model), aliases, fault, source, advice)


def _with_found_aliases(
    aliases: dict[str, tuple[str, ...]], outline: Outline
) -> dict[str, tuple[str, ...]]:
    """A found model's aliases are added only where no other model has that name."""
    taken = {fold(name) for owner, names in aliases.items() for name in (owner, *names)}
    for name in filter(aliases.__contains__, outline.found):
        for alias in outline.found[name].aliases:
            is_free = fold(alias) not in taken and not outline.is_reserved(alias)
            if is_free and not is_pattern(alias):
                taken.add(fold(alias))
                aliases[name] += (alias,)
    return aliases


def _profile(model: Resolved) -> Profile:
    return Profile(
        _values(model, "field"),
        template_kwargs=_values(model, "kwarg"),
        **_values(model, "profile"),
    )


def _aliases(models: dict[str, Resolved], problems: list[Problem]) -> dict[str, tuple[str, ...]]:
    """A name belongs to its model, and an alias to the first model that claims it."""
    owners = {fold(name): name for name in reversed(models)}
    aliases: dict[str, tuple[str, ...]] = dict.fromkeys(models, ())
    for name, model in models.items():
        if setting := model.settings.get(ALIASES):
            claims = {
                alias: owners.setdefault(fold(alias), name)
                for alias in setting.value
                if alias != name
            }
            aliases[name] = tuple(alias for alias, owner in claims.items() if owner == name)
            for alias, owner in claims.items():
                if owner != name:
                    message = (
                        f"the alias {alias} already names {owner} and is ignored here; "
                        "choose another"
                    )
                    problems.append(
                        Problem("error", message, setting.section.file, setting.line, name)
                    )
    return aliases


def _workers(models: dict[str, Resolved]) -> dict[str, WorkerSpec]:
    """Each model's worker, by the model's name."""
    sharers: dict[Hashable, dict[str, Resolved]] = {}
    for name, model in models.items():
        own = _own_worker(name, model)
        # Models that have no file have nothing to share.
        key = own.identity if model.has_source else name
        sharers.setdefault(key, {})[name] = model
    workers: dict[str, WorkerSpec] = {}
    for sharing in sharers.values():
        workers |= dict.fromkeys(sharing, _shared_worker(sharing))
    return workers


def _shared_worker(models: dict[str, Resolved]) -> WorkerSpec:
    """Where the models differ, as in `pin` or `replicas`, the greatest value holds."""
    # A disabled model's settings do not affect a shared worker, and it never starts one.
    usable = {name: model for name, model in models.items() if _fault(model) is None}
    deciding = usable or models
    fields: dict[str, Any] = {}
    for model in deciding.values():
        for field, value in _values(model, "worker").items():
            fields[field] = max(fields.get(field, value), value)
    if not usable:
        fields.pop("load_on_startup", None)
    first = next(iter(deciding))
    own = [name for name, model in deciding.items() if EXTENDS not in model.settings] or deciding
    if len(own) == 1 and models[first].is_external and "remote_model" not in fields:
        fields["likely_remote_model"] = next(iter(own))
    return WorkerSpec(first, _values(models[first], "option"), **fields)
