"""Gets a ready-made llama-server: the best backend that works, from the best source that has it."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from backends.cache import Cache
from backends.errors import BackendError
from backends.hardware.devices import list_devices
from backends.programs.command import own_command
from backends.programs.conda import install_from_conda
from backends.programs.downloads import NetworkFault
from backends.programs.failures import Failure, forget_failure, record_failures
from backends.programs.installs import Install, Origin, preference
from backends.programs.release import Releases

logger = logging.getLogger(__name__)

_OWNERS = {Origin.RELEASE: "llama.cpp's own", Origin.CONDA: "conda-forge's"}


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
    search = _Search(cache, build, env or {}, by_name=len(backends) == 1)
    install = search.first_usable(product(backends, _OWNERS))
    if install or build is None:  # A mistyped build says nothing about the installs that are here.
        record_failures(cache, search.failures)
    if install:
        return install
    raise BackendError(
        f"no llama-server could be installed. Build one with `{own_command()} install "
        "--from-source`, or set LLAMA_GATEWAY_LLAMA_SERVER to your own.\n"
        + "\n".join(search.reasons)
    )


def retry_releases(
    cache: Cache, backends: Sequence[str], build: str | None, env: Mapping[str, str], by_name: bool
) -> Install | None:
    """Like `install_best`, without conda-forge, whose older build may not load a working model."""
    search = _Search(cache, build, env, by_name)
    install = search.first_usable(product(backends, [Origin.RELEASE]))
    record_failures(cache, search.failures)
    return install


class _Search:
    """One pass over the builds, and what was wrong with those that it passed over."""

    def __init__(
        self, cache: Cache, build: str | None, env: Mapping[str, str], by_name: bool
    ) -> None:
        self._cache, self._env, self._by_name = cache, env, by_name
        self._releases = Releases(cache, build)
        self._conda_build = None if build == "latest" else build
        self.reasons: list[str] = []
        self.failures: list[Failure] = []

    def first_usable(self, candidates: Iterable[tuple[str, Origin]]) -> Install | None:
        for backend, origin in sorted(candidates, key=lambda each: preference(*each)):
            try:
                return self._usable(backend, origin)
            except BackendError as error:
                self.reasons.append(f"{_OWNERS[origin]} {backend} build cannot be used: {error}")
                logger.warning("%s", self.reasons[-1])
                if origin is Origin.RELEASE:
                    temporary = isinstance(error, NetworkFault)
                    self.failures.append(Failure(backend, str(error), temporary))
        return None

    def _usable(self, backend: str, origin: Origin) -> Install:
        if origin is Origin.RELEASE:
            install = self._releases.install(backend)
            forget_failure(self._cache, backend)
        else:
            install = install_from_conda(self._cache, backend, build=self._conda_build)
        if backend != "cpu" and not self._has_gpu(install):
            raise BackendError("it lists no GPU; check the GPU's driver")
        return install

    def _has_gpu(self, install: Install) -> bool:
        """A software device counts only for a backend that was asked for by name."""
        devices = list_devices(str(install.program), self._env)
        return any(self._by_name or not device.software for device in devices)
