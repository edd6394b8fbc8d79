"""Tells users when their llama-server is a fallback, too slow or too old, and what to run."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from backends.cache import Cache
from backends.errors import BackendError
from backends.programs.binaries import distinct_choosers, present_binary
from backends.programs.command import own_command
from backends.programs.failures import known_failures
from backends.programs.fallbacks import Fallback, fallbacks
from backends.programs.installs import Origin, install_of
from backends.programs.instructions import unused_instructions
from backends.spec import WorkerSpec


def build_notices(
    cache: Cache,
    specs: Collection[WorkerSpec],
    default_binary: str | None,
    running: Iterable[str] = (),
) -> list[str]:
    """What is wrong with the builds that these workers would take, or are `running`. It blocks."""
    notices = [_fallback_notice(each) for each in fallbacks(cache, specs, default_binary)]
    return notices + slow_build_notices(cache, specs, default_binary, running)


def slow_build_notices(
    cache: Cache,
    specs: Iterable[WorkerSpec],
    default_binary: str | None,
    running: Iterable[str] = (),
) -> list[str]:
    """One for each slow build that these workers would take, or that is `running`. It blocks."""
    chosen: dict[str, None] = {}
    for spec in distinct_choosers(specs):
        with suppress(BackendError):  # A load reports it.
            if binary := present_binary(cache, spec, default_binary):
                chosen[binary] = None
    notices = []
    for binary in dict.fromkeys([*chosen, *running]):
        if unused := unused_instructions(binary):
            if binary in chosen:
                fix = _way_to_a_faster_build(cache, binary)
            else:
                fix = "Unload the models that run on it, and their next load takes the new build."
            notices.append(
                f"{binary} does not use this CPU's {', '.join(unused)} instructions, so whatever "
                f"it computes on the CPU is slower than it need be. {fix}"
            )
    return notices


def way_to_a_newer_build(cache: Cache, spec: WorkerSpec, binary: str) -> str:
    """For a worker whose build does not know its model."""
    install, command = install_of(cache, binary), own_command()
    update = f"run `{command} install --build latest`"
    if install is None or install.origin is Origin.CONDA:
        update += f", or `{command} install --from-source` if GitHub is out of reach"
    if spec.engine == "python":
        return f"Upgrade llama-cpp-python, or remove `engine = python` and {update}."
    if spec.binary:
        return (
            f"Set the preset's `binary` to a newer llama-server, or remove that key and {update}."
        )
    if install:
        return f"To get a newer one, {update}."
    return (
        f"Update {binary} (under Docker Compose, set LLAMA_IMAGE to a newer image), "
        f"or take it off PATH and out of --llama-server and {update}."
    )


def _fallback_notice(fallback: Fallback) -> str:
    command = f"{own_command()} install"
    causes = " ".join(
        f"llama.cpp's own {failure.backend} build cannot be used: {failure.reason}."
        for failure in fallback.missed
    )
    if any(failure.temporary for failure in fallback.missed):
        fix = f"Each start of the gateway tries again in the background. Or run `{command}`."
    else:
        fix = f"Fix that and run `{command}`, or run `{command} --from-source`."
    return f"Workers take a fallback, llama.cpp {fallback.install}. {causes} {fix}"


def _way_to_a_faster_build(cache: Cache, binary: str) -> str:
    install, command = install_of(cache, binary), f"{own_command()} install"
    from_source = "--from-source"
    if install and install.backend in ("cuda", "vulkan"):
        # Workers would pass over a build for the CPU, which is what a missing toolkit gives.
        from_source += f" --backend {install.backend}"
    has_no_release = any(not failure.temporary for failure in known_failures(cache))
    if has_no_release or (install and install.origin is not Origin.CONDA):
        advice = f"To fix it, run `{command} {from_source}`."
    else:
        advice = f"To fix it, run `{command}`, with `{from_source}` if GitHub is out of reach."
    if install is None:
        advice += " Then take this one out of `binary`, LLAMA_GATEWAY_LLAMA_SERVER or PATH."
    return advice
