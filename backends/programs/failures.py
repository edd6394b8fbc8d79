"""Remembers why one of llama.cpp's own builds could not be installed, until it has been."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from backends.cache import Cache
from backends.programs.installs import BACKENDS, installs_folder


class Failure(msgspec.Struct, frozen=True):
    backend: str
    reason: str
    temporary: bool
    """The network was at fault, so another try may succeed with no change on this machine."""


def known_failures(cache: Cache) -> list[Failure]:
    """At most one for each backend, the best backend first."""
    found = (_recorded(cache, backend) or _unrecorded(cache, backend) for backend in BACKENDS)
    return [failure for failure in found if failure]


def record_failures(cache: Cache, failures: Iterable[Failure]) -> None:
    with suppress(OSError):  # The install itself reports a cache that cannot be written.
        for failure in failures:
            path = _record(cache, failure.backend)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(msgspec.json.encode(failure))
        _old_mark(cache).unlink(missing_ok=True)


def forget_failure(cache: Cache, backend: str) -> None:
    with suppress(OSError):
        _record(cache, backend).unlink()


def _recorded(cache: Cache, backend: str) -> Failure | None:
    try:
        return msgspec.json.decode(_record(cache, backend).read_bytes(), type=Failure)
    except (OSError, msgspec.DecodeError):
        return None


def _unrecorded(cache: Cache, backend: str) -> Failure | None:
    """An install that was killed, or made by an earlier release, leaves only these traces."""
    archives = (cache.folder / "downloads").glob(f"llama-b*-bin-ubuntu-{backend}-*")
    if any(archives) or _old_mark(cache).exists():
        return Failure(backend, "an earlier install did not finish", temporary=True)
    return None


def _record(cache: Cache, backend: str) -> Path:
    return installs_folder(cache) / "failures" / f"{backend}.json"


def _old_mark(cache: Cache) -> Path:
    return installs_folder(cache) / "release-failed"
