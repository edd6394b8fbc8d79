"""Stored values in one process's memory, within a limit on their size."""

import time
from collections import Counter, OrderedDict
from typing import NamedTuple

ENTRY_OVERHEAD = 768
"""Roughly what an entry costs beside its bytes, so that many tiny values are bounded too."""


def size_of(key: str, value: bytes) -> int:
    return len(key) + len(value) + ENTRY_OVERHEAD


class Entry(NamedTuple):
    value: bytes
    ends: float
    owner: str


class MemoryValues:
    """Owns the values. When room runs out, the owner that holds the most loses its oldest."""

    def __init__(self, max_bytes: int) -> None:
        self._room = self._max_bytes = max_bytes
        self._entries: OrderedDict[str, Entry] = OrderedDict()
        self._keys_of: dict[str, OrderedDict[str, None]] = {}
        self._usage: Counter[str] = Counter()

    def put(self, key: str, value: bytes, ttl: float, owner: str) -> None:
        self.forget(key)
        if (size := size_of(key, value)) > self._max_bytes:
            return
        while self._entries and self.get(oldest := next(iter(self._entries))) is None:
            self.forget(oldest)
        self._entries[key] = Entry(value, time.monotonic() + ttl, owner)
        self._keys_of.setdefault(owner, OrderedDict())[key] = None
        self._usage[owner] += size
        self._room -= size
        while self._room < 0:
            ((largest, _),) = self._usage.most_common(1)
            self.forget(next(iter(self._keys_of[largest])))

    def get(self, key: str) -> bytes | None:
        entry = self._entries.get(key)
        return entry.value if entry and entry.ends > time.monotonic() else None

    def forget(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            size = size_of(key, entry.value)
            del self._keys_of[entry.owner][key]
            self._usage[entry.owner] -= size
            self._room += size
