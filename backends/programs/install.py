"""Gets a ready-made llama-server: the best backend that works, from the best source that has it."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import product

from backends.cache import Cache
from backends.errors import BackendError
from backends.hardware.devices import list_devices
from backends.programs.command import own_command
from backends.programs.conda import install_from_conda
from backends.programs.installs import Install, release_failure_mark
from backends.programs.release import Releases

logger = logging.getLogger(__name__)


def install_best(
    cache: Cache,
    backends: Sequence[str],
    build: str | None = None,
    env: Mapping[str, str] | None = None,
) -> Install:
    """The first install that can use its backend, with `env` added to its environment.

    `build` is a number or `latest`. Without it, the pinned build is taken.
    """
    if build not in (None, "latest") and not re.fullmatch(r"b?[0-9]+(\.[0-9]+)*", build or ""):
        raise BackendError(f"{build!r} is not a llama.cpp build; give its number or `latest`")
    build = build and build.removeprefix("b")
    releases = Releases(cache, build)
    reasons: list[str] = []
    conda_build = None if build == "latest" else build
    sources: dict[str, Callable[[str], Install]] = {
        "llama.cpp's own": partial(_from_release, cache, releases),
        "conda-forge's": partial(install_from_conda, cache, build=conda_build),
    }
    # Any build for a GPU comes before the best one for the CPU.
    tries = sorted(product(sources, backends), key=lambda pair: pair[1] == "cpu")
    for source, backend in tries:
        try:
            install = sources[source](backend)
            if backend == "cpu" or _has_gpu(install, env or {}, by_name=len(backends) == 1):
                return install
            raise BackendError("it lists no GPU; check the GPU's driver")
        except BackendError as error:
            reasons.append(f"{source} {backend} build cannot be used: {error}")
            logger.warning("%s", reasons[-1])
    raise BackendError(
        f"no llama-server could be installed. Build one with `{own_command()} install "
        "--from-source`, or set LLAMA_GATEWAY_LLAMA_SERVER to your own.\n" + "\n".join(reasons)
    )


def _from_release(cache: Cache, releases: Releases, backend: str) -> Install:
    mark = release_failure_mark(cache)
    try:
        install = releases.install(backend)
    except BackendError:
        with suppress(OSError):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
        raise
    with suppress(OSError):
        mark.unlink()
    return install


def _has_gpu(install: Install, env: Mapping[str, str], by_name: bool) -> bool:
    """A software device counts only for a backend that was asked for by name."""
    devices = list_devices(str(install.program), env)
    return any(by_name or not device.software for device in devices)
