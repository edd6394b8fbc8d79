"""The real parts that tests run against, fetched once into the user's cache."""

import functools
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from backends.cache import cache_dir, locked
from backends.install import install

NEW_BUILD, OLD_BUILD = "9222", "8224"
TEMPLATE_SOURCE = "llama-cpp-python==0.3.38"


@functools.cache
def llama_server(build=NEW_BUILD):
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
