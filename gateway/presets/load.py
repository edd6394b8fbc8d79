"""Turns a preset file, a models folder and shared flags into a catalog."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, Literal

from backends.errors import BackendError
from backends.programs.flags import Flags, binary_flags, known_flags
from backends.spec import WorkerSpec
from gateway.presets.catalog import Catalog, fold
from gateway.presets.keys import Scope
from gateway.presets.model import Preset, Problem, Profile
from gateway.presets.outline import Outline, take_router_keys
from gateway.presets.resolve import Resolved, no_source, resolve
from gateway.presets.sources import argument_section, file_sections


def load_catalog(
    path: Path | None,
    *,
    models_dir: Path | None = None,
    worker_args: Sequence[str] = (),
    binary: str | None = None,
    missing_file: Literal["error", "warning"] = "error",
) -> Catalog:
    """Reads no model and starts no server. An error disables the models it touches and leaves the rest.

    Raises PresetError if the file cannot be read at all.
    """
    problems: list[Problem] = []
    flags = _default_flags(binary, problems)
    outline = Outline(missing_file)
    for section in file_sections(path) if path else ():
        outline.add(section)
    if folder := models_dir or outline.router.get("models-dir"):
        try:
            outline.add_folder(Path(folder).expanduser())
        except (OSError, RuntimeError) as error:
            cause = getattr(error, "strerror", error)
            problems.append(
                Problem(missing_file, f"cannot list the models folder: {cause}", str(folder))
            )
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

    bases = {base.section.name for base in map(outline.parent, outline.models.values()) if base}
    models: dict[str, Resolved] = {}
    for name, layer in outline.models.items():
        model = resolve(
            [outline.shared, *outline.ancestry(layer), overrides], layer, flags, missing_file
        )
        # A section's own error may be why it has no model file, and says more.
        if not model.has_source and not any(
            problem.severity == "error" for problem in layer.section.problems
        ):
            if name in bases:
                continue  # It only holds keys for others to extend.
            line = layer.section.line or next((entry.line for entry in layer.section.entries), None)
            model.report(missing_file, no_source(name), layer.section, line)
        models[name] = model
    if path and not models:
        problems.append(
            Problem("warning", "the file names no model; add one, or give --models-dir", str(path))
        )

    aliases = _aliases(models, problems)
    workers = _workers(models)
    presets = {
        n: Preset(n, workers[n], _profile(m), aliases[n], _fault(m)) for n, m in models.items()
    }
    problems += [problem for section in outline.sections for problem in section.problems]
    problems += [problem for model in models.values() for problem in model.problems]
    problems = sorted(
        dict.fromkeys(problems), key=lambda problem: (problem.file or "", problem.line or 0)
    )
    catalog = Catalog(
        presets, {worker.id: worker for worker in workers.values()}, problems, outline.router
    )
    for name, model in models.items():
        if (fallback := model.settings.get(("profile", "fallback"))) and not catalog.find(
            fallback.value
        ):
            message = f"the fallback {fallback.value} is no model here, and is ignored"
            problems.append(Problem("error", message, fallback.section.file, fallback.line, name))
    return catalog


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
        if setting := model.settings.get(("preset", "aliases")):
            claims = {
                alias: owners.setdefault(fold(alias), name)
                for alias in setting.value
                if alias != name
            }
            aliases[name] = tuple(alias for alias, owner in claims.items() if owner == name)
            for alias, owner in claims.items():
                if owner != name:
                    message = f"the alias {alias} already names {owner} and is ignored here; choose another"
                    problems.append(
                        Problem("error", message, setting.section.file, setting.line, name)
                    )
    return aliases


def _identity(name: str, model: Resolved) -> Hashable:
    if not model.has_source:
        return name
    settings = model.settings.items()
    return frozenset(
        (target, s.value) for target, s in settings if target[0] == "option" or s.key.identity
    )


def _workers(models: dict[str, Resolved]) -> dict[str, WorkerSpec]:
    """Each model's worker, by the model's name."""
    groups: dict[Hashable, list[str]] = {}
    for name, model in models.items():
        groups.setdefault(_identity(name, model), []).append(name)
    workers: dict[str, WorkerSpec] = {}
    for names in groups.values():
        # A disabled model has no say in a shared worker, and never starts one.
        usable = [name for name in names if _fault(models[name]) is None]
        fields: dict[str, Any] = {}
        for name in usable or names:
            for field, value in _values(models[name], "worker").items():
                fields[field] = max(fields.get(field, value), value)
        if not usable:
            fields.pop("load_on_startup", None)
        first = (usable or names)[0]
        workers |= dict.fromkeys(
            names, WorkerSpec(first, _values(models[first], "option"), **fields)
        )
    return workers
