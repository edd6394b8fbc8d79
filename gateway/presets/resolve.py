"""Works out one model's settings, and what is wrong with them."""

import os
import re
from dataclasses import dataclass, field, replace

from backends.errors import BackendError
from backends.programs.flags import Flags, binary_flags, known_flags
from backends.spec import PORT
from backends.workers.equivalents import equivalent_options
from backends.workers.files import paths_in
from gateway.presets.document import Section
from gateway.presets.keys import API_KEY, COMMAND, URLS, Key, Target
from gateway.presets.layer import Layer, Setting, Settings, interpret, stack, unknown_key
from gateway.presets.model import MissingFile, Problem, Severity
from gateway.presets.values import TEXT

_ONLY_WITH_COMMAND = ("stop_command", "memory", "gpu_memory")
_REMOTE = ("hf-repo", "model-url", "docker-repo")
_REPOSITORY = re.compile(r"[\w.-]+/[\w.-]+(:[\w.-]+|(?<=gguf))", re.IGNORECASE)
_CHANGE_ANSWERS = re.compile(r"(lora|control-vector|rope|yarn)(-.+)?|override-kv")
_BACKEND = Key("backend", TEXT, ("worker", "backend"))
_CHOOSE_THE_BACKEND = (_BACKEND.target, ("option", "device"), ("worker", "binary"))
_SHARED_NAMES = ("global", "globals", "defaults", "common")


@dataclass
class Resolved:
    """One model's settings once all its layers are stacked, and the problems that touch it."""

    section: Section
    settings: Settings
    problems: list[Problem] = field(default_factory=list)

    @property
    def is_external(self) -> bool:
        return URLS in self.settings or COMMAND in self.settings

    @property
    def has_source(self) -> bool:
        options = (name for scope, name in self.settings if scope == "option")
        return self.is_external or any(map(names_a_model, options))

    def report(self, severity: Severity, message: str, setting: Setting) -> None:
        self.problems.append(setting.problem(severity, message))

    def report_missing(self, severity: Severity, message: str, setting: Setting, path: str) -> None:
        setting.section.files.append(path)
        self.problems.append(setting.problem(severity, message, MissingFile))


def resolve(
    layers: list[Layer], own: Layer, default_flags: Flags, missing_file: Severity
) -> Resolved:
    inherited = [
        {
            target: setting
            for target, setting in layer.settings.items()
            if setting.key.inherited or layer is own
        }
        for layer in layers
    ]
    model = Resolved(own.section, stack(inherited))
    flags = _flags(model, default_flags, missing_file)
    extras = [_binary_only_settings(model, layer, flags, missing_file) for layer in layers]
    model.settings = _without_no_op_switches(stack([*extras, model.settings]), flags)
    model.problems += [problem for layer in layers for problem in layer.section.problems]
    _apply_command(model)
    if model.is_external:
        return model
    if key := model.settings.pop(API_KEY, None):
        model.report("warning", "api-key is ignored in a section with no `url`; use --api-key", key)
    if not model.has_source and _REPOSITORY.fullmatch(own.section.name):
        # The router gives such a section to the cached model of that name.
        repo = Key("hf-repo", TEXT, ("option", "hf-repo"))
        model.settings[repo.target] = Setting(repo, own.section.name, own.section, own.section.line)
    _check_options(model, flags, missing_file)
    return model


def set_default_backend(model: Resolved, backend: str) -> None:
    has_own = model.is_external or any(key in model.settings for key in _CHOOSE_THE_BACKEND)
    if backend != "auto" and not has_own:
        section = model.section
        model.settings[_BACKEND.target] = Setting(_BACKEND, backend, section, section.line)


def _apply_command(model: Resolved) -> None:
    """Beside `cmd`, `url` says where that server listens, and attaches to nothing."""
    command, url = model.settings.get(COMMAND), model.settings.get(URLS)
    if not command:
        for name in _ONLY_WITH_COMMAND:
            if ignored := model.settings.pop(("worker", name), None):
                message = f"{ignored.key.name} is ignored in a section with no `cmd`"
                model.report("warning", message, ignored)
        if url and any(PORT in address for address in url.value):
            model.report("error", f"url can hold {PORT} only beside `cmd`", url)
        return
    if url:
        del model.settings[URLS]
        model.settings["worker", "command_url"] = replace(url, value=url.value[0])
        if len(url.value) > 1 or not url.value[0].startswith("http"):
            model.report("error", "beside `cmd`, url is one address", url)
    variables = model.settings.get(("worker", "env"))
    words = [*command.value, *(value for _, value in (variables.value if variables else ()))]
    if not any(PORT in word for word in words) and (not url or PORT in url.value[0]):
        message = f"cmd needs {PORT} where its port goes, or a `url` with the port that it uses"
        model.report("error", message, command)


def names_a_model(flag: str) -> bool:
    """Whether the flag chooses the model, as `model`, `hf-repo` and `gpt-oss-20b-default` do."""
    is_built_in = re.fullmatch(r"(?!spec-).*-default|fim-.*-spec", flag) is not None
    return is_built_in or flag in ("model", *_REMOTE)


def no_source(name: str) -> str:
    advice = "; settings for every model go in [*]" if name.lower() in _SHARED_NAMES else ""
    return (
        f"{name} has no model file: set `model`, `hf` or `url`, "
        f"or put that file in --models-dir{advice}"
    )


def _flags(model: Resolved, default: Flags, missing_file: Severity) -> Flags:
    if model.is_external:
        return known_flags()
    if binary := model.settings.get(("worker", "binary")):
        try:
            return binary_flags(binary.value)
        except BackendError as error:
            model.report_missing(missing_file, str(error), binary, binary.value)
            return known_flags()
    return default


def _binary_only_settings(
    model: Resolved, layer: Layer, flags: Flags, missing_file: Severity
) -> Settings:
    if not layer.unknown:
        return {}
    judged = interpret(
        replace(layer.section, entries=layer.unknown, problems=[]), flags, missing_file
    )
    model.problems += judged.section.problems
    for entry in judged.unknown:
        message = unknown_key(entry.key, flags)
        model.problems.append(layer.section.problem("error", message, entry.line))
    return judged.settings


def _without_no_op_switches(settings: Settings, flags: Flags) -> Settings:
    """A switch with no negative form says nothing when it is false."""

    def is_no_op(target: Target, setting: Setting) -> bool:
        if target[0] != "option" or setting.value != "false":
            return False
        flag = known_flags().get(target[1]) or flags.get(target[1])
        return flag is not None and flag.values == 0 and not flag.negatives

    return {
        target: setting for target, setting in settings.items() if not is_no_op(target, setting)
    }


def _check_options(model: Resolved, flags: Flags, missing_file: Severity) -> None:
    options = {
        name: setting for (scope, name), setting in model.settings.items() if scope == "option"
    }
    engine = model.settings.get(("worker", "engine"))
    for name, setting in options.items() if engine and engine.value == "python" else ():
        if _python_engine_lacks(name, setting.value):
            fix = "remove it, or use `engine = llama-server`"
            message = f"the Python engine cannot apply {name}; {fix}"
            model.report("error", message, setting)
    passed = equivalent_options({name: setting.value for name, setting in options.items()}, flags)
    for name, setting in options.items():
        if name in passed and name not in flags:
            model.report("warning", f"this llama-server has no --{name}; it is left out", setting)
        elif name == "model-draft" and name not in passed:
            cause = "`spec-type` or this llama-server lacks the type that this draft needs"
            model.report("warning", f"{cause}; the draft is left out", setting)
        # Beside a download, `model` says where to save it.
        if name == "model" and options.keys() & _REMOTE:
            continue
        if name == "model-draft" and "hf-repo-draft" in options:
            continue  # It names a file of that repository.
        for file in paths_in(name, setting.value):
            if not os.path.exists(file):
                model.report_missing(missing_file, f"{name} file not found: {file}", setting, file)


def _python_engine_lacks(flag: str, value: str) -> bool:
    """Only flags that change a model's answers count. The engine ignores others that it lacks."""
    if flag == "chat-template":  # A name stands for a template that is built into llama-server.
        return "{" not in value and value != "chatml"
    return bool(_CHANGE_ANSWERS.fullmatch(flag)) or (flag, value) == ("jinja", "false")
