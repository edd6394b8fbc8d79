"""Deletes builds, saved prompts and leftovers, unless something is using them."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from backends.cache import Cache, claimed
from backends.errors import BackendError
from backends.open_files import OpenFiles
from backends.programs.failures import known_failures, record_failures
from backends.usage.items import DELETING, Item, Kind, cache_items
from backends.usage.sizes import freed_by_deleting

# A gateway holds the whole cache: it may start any build, or restore any prompt, at any time.
_GATEWAY = {".": "a gateway is running on this cache; stop it first"}
_INSTALL = dict.fromkeys(("llama.cpp", "downloads"), "an install is running; wait for it to end")
_CONVERSION = {"models": "a model is being converted; wait for it to end"}
_GUARDS = {
    Kind.BUILDS: _GATEWAY | _INSTALL,
    Kind.PROMPTS: _GATEWAY,
    Kind.LEFTOVERS: _INSTALL | _CONVERSION,
}
"""The folders of the cache that nobody may be using, and what it means if somebody is."""


def obstacle(cache: Cache, item: Item, open_files: OpenFiles) -> str | None:
    """Why the item cannot be deleted now."""
    with _guarded(cache, item.kind) as busy:
        return item.kept or busy or _in_use(item, open_files)


def free(cache: Cache, kind: Kind, names: Sequence[str]) -> int:
    """Returns the bytes that were freed. If one of the items is in use, none is deleted."""
    with _guarded(cache, kind) as busy:
        # While the user was asked, an unfinished install may have become a build.
        items = [item for item in cache_items(cache) if item.kind is kind and item.name in names]
        open_files = OpenFiles()
        for item in items:
            if reason := item.kept or busy or _in_use(item, open_files):
                raise BackendError(f"{item.name} cannot be deleted: {reason}")
        if kind is Kind.LEFTOVERS:
            # A download may be the only sign that a better build is still to be installed.
            record_failures(cache, known_failures(cache))
        size = freed_by_deleting(path for item in items for path in item.paths)
        for item in items:
            _delete(item)
        return size


@contextmanager
def _guarded(cache: Cache, kind: Kind) -> Iterator[str | None]:
    with ExitStack() as stack:
        guards = _GUARDS.get(kind, {}).items()
        busy = [
            why for name, why in guards if not stack.enter_context(claimed(cache.folder / name))
        ]
        yield next(iter(busy), None)


def _in_use(item: Item, open_files: OpenFiles) -> str | None:
    # A worker names the folder of the saved prompts, and has none of them open.
    paths = {path.parent for path in item.paths} if item.kind is Kind.PROMPTS else item.paths
    pid = open_files.user_of(paths)
    return f"process {pid} is using it" if pid else None


def _delete(item: Item) -> None:
    try:
        for path in item.paths:
            if path.is_symlink() or not path.is_dir():
                path.unlink(missing_ok=True)
                continue
            # If we are interrupted, what is left must not pass for a whole build or package.
            doomed = path.with_name(path.name.removesuffix(DELETING) + DELETING)
            if doomed != path:
                shutil.rmtree(doomed, ignore_errors=True)
            shutil.rmtree(path.rename(doomed))
    except OSError as error:
        raise BackendError(f"could not delete all of {item.name}: {error}") from error
