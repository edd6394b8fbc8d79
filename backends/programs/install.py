"""Gets a ready-made llama-server: the best backend that works, from the best source that has it."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from backends.devices import list_devices
from backends.errors import BackendError
from backends.programs.conda import install_from_conda
from backends.programs.installs import Install, installs_folder, release_failure_mark
from backends.programs.release import Releases

logger = logging.getLogger(__name__)


def install_best(backends: Sequence[str], build: str | None = None, env: Mapping[str, str] | None = None) -> Install:
    """The first install that can use its backend, with `env` added to its environment.

    `build` is a number or `latest`. Without it, the pinned build is taken.
    """
    if build not in (None, "latest") and not re.fullmatch(r"b?[0-9]+(\.[0-9]+)*", build or ""):
        raise BackendError(f"{build!r} is not a llama.cpp build; give its number or `latest`")
    build = build and build.removeprefix("b")
    releases, reasons = Releases(build), list[str]()
    for backend in backends:
        for install in _candidates(backend, build, releases, reasons):
            if backend == "cpu" or _has_gpu(install, env or {}, by_name=len(backends) == 1):
                return install
            _give_up(reasons, f"{install}, lists no GPU; check the GPU's driver")
    raise BackendError(
        "no llama-server could be installed. Build one with `llama-gateway install --from-source`, "
        "or set LLAMA_GATEWAY_LLAMA_SERVER to your own. " + " ".join(reasons)
    )


def _candidates(backend: str, build: str | None, releases: Releases, reasons: list[str]) -> Iterator[Install]:
    try:
        install = releases.install(backend)
    except BackendError as error:
        _give_up(reasons, f"llama.cpp's own {backend} build cannot be used: {error}")
        with suppress(OSError):
            installs_folder().mkdir(parents=True, exist_ok=True)
            release_failure_mark().touch()
    else:
        with suppress(OSError):
            release_failure_mark().unlink()
        yield install
    try:
        yield install_from_conda(backend, None if build == "latest" else build)
    except BackendError as error:
        _give_up(reasons, f"The fallback for {backend} failed too: {error}")


def _has_gpu(install: Install, env: Mapping[str, str], by_name: bool) -> bool:
    """A software device counts only for a backend that was asked for by name."""
    try:
        devices = list_devices(str(install.program), env)
    except BackendError:
        return False
    return any(by_name or not device.software for device in devices)


def _give_up(reasons: list[str], reason: str) -> None:
    logger.warning("%s.", reason)
    reasons.append(f"{reason}.")
