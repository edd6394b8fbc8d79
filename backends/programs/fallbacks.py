"""Finds the installs that workers take only because a better build could not be installed."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from backends.cache import Cache
from backends.errors import BackendError
from backends.programs.binaries import distinct_choosers, present_binary, to_install
from backends.programs.command import own_command
from backends.programs.failures import Failure, known_failures
from backends.programs.installs import Install, Origin, install_of, preference
from backends.spec import WorkerSpec

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fallback:
    install: Install
    missed: tuple[Failure, ...]
    """Why each better build is not there, the best first."""
    spec: WorkerSpec
    """A worker that takes the install."""


def fallbacks(
    cache: Cache, specs: Iterable[WorkerSpec], default_binary: str | None
) -> list[Fallback]:
    """A binary that the user has named is never a fallback. It blocks."""
    failures = known_failures(cache)
    if default_binary or not failures:
        return []
    found = {}
    for spec in distinct_choosers(spec for spec in specs if not spec.binary):
        with suppress(BackendError):  # A load reports it.
            if fallback := _fallback(cache, spec, failures):
                found[fallback.install, fallback.missed] = fallback
    return list(found.values())


def replace_fallbacks(
    cache: Cache, specs: Iterable[WorkerSpec], default_binary: str | None
) -> None:
    """Try again for the better builds that the network kept from us. It blocks."""
    for fallback in fallbacks(cache, specs, default_binary):
        backends = [failure.backend for failure in fallback.missed if failure.temporary]
        if backends and (better := _install_better(cache, fallback, backends)):
            logger.info(
                "installed llama.cpp %s, in place of a fallback. Workers take it at their next "
                "load. For a model that is loaded now, run `%s unload MODEL`.",
                better,
                own_command(),
            )


def _fallback(cache: Cache, spec: WorkerSpec, failures: Sequence[Failure]) -> Fallback | None:
    install = install_of(cache, present_binary(cache, spec, None) or "")
    if install is None:
        return None
    wanted, taken = to_install(cache, spec), preference(install.backend, install.origin)
    missed = tuple(
        failure
        for failure in failures
        if failure.backend in wanted and preference(failure.backend, Origin.RELEASE) < taken
    )
    return Fallback(install, missed, spec) if missed else None


def _install_better(cache: Cache, fallback: Fallback, backends: Sequence[str]) -> Install | None:
    from backends.programs.install import retry_releases  # Spares every other start its imports.

    # The same build loads the same models, which an older one may not.
    build = fallback.install.build if fallback.install.origin is Origin.RELEASE else None
    by_name = fallback.spec.backend != "auto"
    return retry_releases(cache, backends, build, dict(fallback.spec.env), by_name)
