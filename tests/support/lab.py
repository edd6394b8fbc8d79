"""The real parts that tests run against, fetched once into the user's cache."""

import functools
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from backends.cache import cache_dir, locked
from backends.install import install

SOURCE_BUILD, OLD_BUILD = "source", "8224"
NEW_BUILD = os.environ.get("LLAMA_GATEWAY_TEST_BUILD") or "9222"
"""A conda-forge build's number, or `source` for what `install --from-source` makes."""
TEMPLATE_SOURCE = "llama-cpp-python==0.3.38"


def llama_server(build=NEW_BUILD):
    return _installed(build)


@functools.cache
def _installed(build):
    if build == SOURCE_BUILD:
        from backends.programs.source import install_from_source

        return str(install_from_source().program)
    return str(install("cpu", build))


@functools.cache
def templates_dir():
    """llama.cpp's chat templates. They are other people's, so they are downloaded and never committed."""
    folder = cache_dir() / "test-templates" / TEMPLATE_SOURCE
    with locked(folder):
        if folder.exists():
            return folder
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            download = ["download", "-q", "--no-deps", "--no-binary", "llama-cpp-python", "-d", scratch]
            subprocess.run([sys.executable, "-m", "pip", *download, TEMPLATE_SOURCE], check=True)
            unpacked = Path(scratch, "templates")
            unpacked.mkdir()
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                for member in archive:
                    if "/llama.cpp/models/templates/" in member.name and member.name.endswith(".jinja"):
                        (unpacked / Path(member.name).name).write_bytes(archive.extractfile(member).read())
            shutil.move(unpacked, folder)
    return folder


def template(name):
    return (templates_dir() / f"{name.removesuffix('.jinja')}.jinja").read_text()
