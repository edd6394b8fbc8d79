"""What this gateway has seen for itself of the others."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

SUSPECT_SECONDS = 10


class Peers:
    """Owns, by URL, the requests that each node is serving for us and its last failure."""

    def __init__(self) -> None:
        self.running: Counter[str] = Counter()
        self._suspect_until: dict[str, float] = {}

    def is_suspect(self, url: str) -> bool:
        return self._suspect_until.get(url, 0) > time.monotonic()

    def note_failure(self, url: str) -> None:
        still = {other: at for other, at in self._suspect_until.items() if self.is_suspect(other)}
        self._suspect_until = still | {url: time.monotonic() + SUSPECT_SECONDS}

    @contextmanager
    def serving(self, url: str) -> Iterator[None]:
        self.running[url] += 1
        try:
            yield
        finally:
            self.running -= Counter([url])
