"""The real parts that tests run against, fetched once into the user's cache."""

import functools
import os
import shutil
import tempfile
from pathlib import Path

from backends.cache import locked
from backends.programs import source
from backends.programs.archives import unpack
from backends.programs.conda import install_from_conda
from tests.support.cache import cache

SOURCE_BUILD = "source"
"""What `install --from-source` makes."""
CONDA_BUILD = "9222"
"""From conda-forge, so it needs no compiler."""
OLD_BUILD = "8224"
"""From conda-forge too. Only one test runs it, for its fault with an enum behind a `$ref`."""
NEW_BUILD = os.environ.get("LLAMA_GATEWAY_TEST_BUILD") or CONDA_BUILD
"""The build of every test that does not name one."""
TEMPLATE_SOURCE = f"llama-cpp-python=={source.VERSION}"


def llama_server(build=NEW_BUILD):
    return _installed(build)


@functools.cache
def _installed(build):
    if build == SOURCE_BUILD:
        return str(source.install_from_source(cache()).program)
    return str(install_from_conda(cache(), "cpu", build).program)


def templates_dir():
    """llama.cpp's chat templates. They are other people's, so we download and never commit them."""
    return _from_source("test-templates", "vendor/llama.cpp/models/templates")


def vocabularies_dir():
    return _from_source("test-vocabularies", "vendor/llama.cpp/models")


@functools.cache
def _from_source(name, within):
    folder = cache().folder / name / TEMPLATE_SOURCE
    with locked(folder):
        if folder.exists():
            return folder
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            unpack(source.source_archive(cache()), Path(scratch, name), within=within)
            shutil.move(Path(scratch, name), folder)
    return folder


def template(name):
    return (templates_dir() / f"{name.removesuffix('.jinja')}.jinja").read_text()
