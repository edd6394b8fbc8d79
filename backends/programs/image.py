"""Puts the pinned build into a container image: `python -m MODULE BACKEND CACHE FOLDER`.

Unlike `install`, it needs no GPU, since an image is built without one, and takes no fallback.
"""

import shutil
import sys
from pathlib import Path

from backends.cache import Cache
from backends.errors import BackendError
from backends.programs.release import Releases


def copy_pinned_build(backend: str, cache: Cache, folder: Path) -> None:
    install = Releases(cache, None).install(backend)
    shutil.copytree(install.program.parent, folder, symlinks=True, dirs_exist_ok=True)


def _main(backend: str, cache: str, folder: str) -> None:
    try:
        copy_pinned_build(backend, Cache(Path(cache)), Path(folder))
    except BackendError as error:
        sys.exit(f"llama-server cannot be installed: {error}. Build again, or set LLAMA_IMAGE.")


if __name__ == "__main__":
    _main(*sys.argv[1:])
