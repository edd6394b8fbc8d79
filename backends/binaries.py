"""Where llama-server comes from."""

import os
import shutil
from pathlib import Path

from backends.cache import cache_dir
from backends.errors import BackendError
from backends.install import install, installed

__all__ = ["cache_dir", "ensure_binary", "find_binary"]


def find_binary(configured: str | None) -> str | None:
    """The configured program, else the one on PATH, else a finished install. Installs nothing."""
    if configured:
        return _configured(configured)
    found = shutil.which("llama-server") or installed()
    return os.path.abspath(found) if found else None


def ensure_binary(configured: str | None) -> str:
    """Find llama-server, or install the CPU build when there is none."""
    return find_binary(configured) or str(install())


def _configured(name: str) -> str:
    path = os.path.expanduser(name)
    if found := shutil.which(path):
        return os.path.abspath(found)
    if Path(path).is_dir():
        raise BackendError(f"the llama-server binary {name} is a folder; name the program inside it")
    if Path(path).exists():
        if not os.access(path, os.X_OK):
            raise BackendError(f"the llama-server binary {name} is not executable; run `chmod +x {path}`")
        return os.path.abspath(path)
    raise BackendError(
        f"the llama-server binary {name} was not found; correct `binary` or LLAMA_GATEWAY_LLAMA_SERVER, "
        "or unset both to have one installed"
    )
