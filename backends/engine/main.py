"""The `llama-gateway-engine` program."""

import argparse
import os
import sys
from collections.abc import Sequence

from backends.engine.errors import LoadError
from backends.engine.options import help_text, parse


def main(argv: Sequence[str] | None = None) -> None:
    options = parse(argv)
    if options.help:
        print(help_text())
        return
    try:
        _run(options)
    except (LoadError, OSError) as error:
        sys.exit(f"error: {error}")


def _run(options: argparse.Namespace) -> None:
    # Imported late, so that --help works without the extra.
    try:
        from backends.engine import library
    except (ImportError, RuntimeError) as error:
        raise LoadError(
            f"cannot load llama-cpp-python ({error}); install llama-gateway[python]"
        ) from error
    if options.version:
        print(f"version: {library.BUILD}")
        return
    library.start()
    if options.list_devices:
        print(
            "Available devices:",
            *(f"  {device.describe()}" for device in library.devices()),
            sep="\n",
        )
        return
    if not options.model:
        raise LoadError("--model is required")

    from backends.engine.load import load
    from backends.engine.server import Server

    Server(load(options), options, os.environ.get("LLAMA_API_KEY", "")).run()
