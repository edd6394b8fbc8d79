"""Tells users when their llama-server is slower than it need be, and what to run."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress

from backends.errors import BackendError
from backends.programs.binaries import present_binary
from backends.programs.installs import finished_installs, release_failure_mark
from backends.programs.instructions import unused_instructions
from backends.spec import WorkerSpec


def own_command() -> str:
    """How to call this program from the user's shell, where a virtual environment is not active."""
    script = shutil.which("llama-gateway", path=os.path.dirname(sys.executable))
    on_path = shutil.which("llama-gateway")
    if script is None or (on_path and os.path.samefile(script, on_path)):
        return "llama-gateway"
    return shlex.quote(script)


def slow_build_notices(
    specs: Iterable[WorkerSpec], default_binary: str | None, running: Iterable[str] = ()
) -> list[str]:
    """One for each slow build that these workers would take, or that is `running`. It blocks."""
    distinct = {
        (spec.binary, spec.backend, spec.env, spec.options.get("device")): spec
        for spec in specs
        if not spec.urls and spec.engine != "python"
    }
    chosen: dict[str, None] = {}
    for spec in distinct.values():
        with suppress(BackendError):  # A load reports it.
            if binary := present_binary(spec, default_binary):
                chosen[binary] = None
    installed = {str(install.program) for install in finished_installs()}
    notices = []
    for binary in dict.fromkeys([*chosen, *running]):
        if unused := unused_instructions(binary):
            if binary in chosen:
                fix = _way_to_a_faster_build(is_ours=binary in installed)
            else:
                fix = "Unload the models that run on it, and their next load takes the new build."
            notices.append(
                f"{binary} does not use this CPU's {', '.join(unused)} instructions, so whatever "
                f"it computes on the CPU is slower than it need be. {fix}"
            )
    return notices


def _way_to_a_faster_build(is_ours: bool) -> str:
    command = own_command()
    advice = f"To fix it, run `{command} install --from-source`."
    if not release_failure_mark().exists():
        advice = f"To fix it, run `{command} install`, with `--from-source` if GitHub is out of reach."
    if not is_ours:
        advice += " Then take this one out of `binary`, LLAMA_GATEWAY_LLAMA_SERVER or PATH."
    return advice
