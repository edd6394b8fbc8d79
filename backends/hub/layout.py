"""What a path in huggingface-hub's cache says about its file."""

import re
from typing import NamedTuple

_IN_SNAPSHOT = re.compile(r"(.*)/models--([^/]+)/snapshots/([^/]+)/(.+)")


class CachedFile(NamedTuple):
    cache_folder: str
    repository: str
    commit: str
    name: str
    """Its path in the repository."""


def cached_file(path: str) -> CachedFile | None:
    if not (parts := _IN_SNAPSHOT.fullmatch(path)):
        return None
    return CachedFile(parts[1], parts[2].replace("--", "/"), parts[3], parts[4])


def is_same_file(first: str, second: str) -> bool:
    """Whether two paths are equal, or name one file of a cached repository in two commits."""
    one, other = cached_file(first), cached_file(second)
    return one._replace(commit=other.commit) == other if one and other else first == second
