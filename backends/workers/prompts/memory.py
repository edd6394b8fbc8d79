"""One worker's saved states in memory, which take the place of llama-server's own `cache-ram`.

Each is an anonymous file, so nothing of it outlasts the gateway, however that ends.
"""

import ctypes
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from backends.hardware.memory import host_memory
from backends.placement.estimate import number
from backends.workers.prompts.table import Index, Saved

DEFAULT_MIB = 8192
MOST_STATES = 256
"""Each state holds a file descriptor."""
_LIBC = ctypes.CDLL(None, use_errno=True)
"""conda-forge's Python is built for older systems, so it has no `os.memfd_create`."""
_CLOSE_ON_EXEC = 1


def memory_for_states(options: Mapping[str, str]) -> int:
    """In bytes. Only Linux has anonymous files that another process can open."""
    if not hasattr(_LIBC, "memfd_create"):
        return 0
    if options.get("cache-ram") == "-1":
        return host_memory().total
    return number(options, "cache-ram", DEFAULT_MIB) << 20


class MemoryStore:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.index = Index()
        self.speed: float | None = None
        """Bytes a second, once a save has shown it."""
        self._files: dict[str, int] = {}

    @property
    def room(self) -> int:
        """It leaves half of the machine's free memory to other programs."""
        if len(self._files) >= MOST_STATES:
            return 0
        return min(self.max_bytes - self.index.size, host_memory().free // 2)

    def create(self, name: str) -> None:
        descriptor = _LIBC.memfd_create(b"prompt state", _CLOSE_ON_EXEC)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._files[name] = descriptor
        os.fchmod(descriptor, 0o600)

    @contextmanager
    def path_of(self, name: str) -> Iterator[Path]:
        """A path that another process can open. It is valid until the block ends."""
        descriptor = os.dup(self._files[name])
        try:
            yield Path(f"/proc/{os.getpid()}/fd/{descriptor}")
        finally:
            os.close(descriptor)

    def remove(self, state: Saved) -> None:
        self.index.discard(state)
        if state.name in self._files:
            os.close(self._files.pop(state.name))
