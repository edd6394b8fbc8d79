"""Asks a llama-server which values of its flags it refuses. It blocks.

llama-server reads its whole command line before it acts on `--help`, and stops at a bad value.
"""

import os
import re
import shutil
from collections.abc import Callable, Mapping

from backends.programs.flags import SECRET, Flags, arguments, binary_flags, known_flags, run_help

# Only a load judges these. llama-server connects as soon as it reads a download or `rpc` flag,
# the devices depend on the worker's own variables, and the last two patterns name files.
_NOT_ASKED = re.compile(
    r"hf-.*|.*-url|docker-repo|rpc|.*device.*|override-tensor.*|.*-scaled|model-vocoder"
)
_REFUSAL = re.compile(
    r'error while handling argument "[^"]*": (.*)|error: (the supplied chat template is not .*)'
)
_CHOICES = re.compile(r"allowed values: .*")

_verdicts: dict[tuple[str, int, str, str], str | None] = {}
"""Why a value is refused, by the binary's path and time, the flag and the value."""


def refused_values(
    options: Mapping[str, str], find_binary: Callable[[], str | None]
) -> dict[str, str]:
    """The binary's reason for each flag whose value it refuses. A value is asked about once."""
    asked = {name: value for name, value in options.items() if _can_be_asked(name, value)}
    if not asked or not (binary := shutil.which(find_binary() or "")):
        return {}
    flags, version = binary_flags(binary), os.stat(binary).st_mtime_ns
    keys = {name: (binary, version, name, value) for name, value in asked.items() if name in flags}
    new = {name: asked[name] for name, key in keys.items() if key not in _verdicts}
    is_any_refused = new and _refusal(binary, flags, new)
    for name, value in new.items():
        _verdicts[keys[name]] = _refusal(binary, flags, {name: value}) if is_any_refused else None
    return {name: reason for name, key in keys.items() if (reason := _verdicts[key])}


def _can_be_asked(name: str, value: str) -> bool:
    """llama-server may create or empty a file that a flag names, as an unknown flag may do."""
    flag = known_flags().get(name)
    if not flag or flag.kind in ("switch", "path", "paths"):
        return False
    is_jinja = name == "chat-template" and "{" in value  # The gateway may render it by itself.
    return not (is_jinja or name in SECRET or _NOT_ASKED.fullmatch(name))


def _refusal(binary: str, flags: Flags, options: Mapping[str, str]) -> str | None:
    if "chat-template" in options:
        # With Jinja on, a misspelled name is taken as a template, and becomes the whole prompt.
        options = {**options, "jinja": "false"}
    done = run_help(binary, *arguments(options, flags))
    if not done.returncode or not (refusal := _REFUSAL.search(done.stderr)):
        return None
    reason = (refusal[1] or refusal[2]).strip()
    if re.fullmatch(r"sto[a-z]{1,3}(: .*)?", reason):  # The C++ function that could not read it.
        return "it is no number, or is out of range"
    flag = flags.get(next(iter(options)))
    if choices := _CHOICES.search(done.stderr):
        return f"{reason} ({choices[0].strip()})"
    return f"{reason} (it takes {flag.hint})" if flag and re.search("[,|]", flag.hint) else reason
