"""Runs one heavy function in a child process, so that its memory and native threads end with it."""

import importlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping

from backends.errors import BackendError

_running: set[subprocess.Popen[bytes]] = set()
"""This process's own children, for `cancel_jobs`."""


def run_job(
    what: str, function: Callable[..., None], *args: str, env: Mapping[str, str] | None = None
) -> None:
    """Call a module-level function in a child that shares our stderr and never outlives us."""
    # -P keeps a `backends` folder in the user's working directory from shadowing ours.
    command = [sys.executable, "-P", "-m", __name__, function.__module__, function.__name__, *args]
    environment = {**os.environ, **(env or {})}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
    ) as child:
        assert child.stdout
        _running.add(child)
        try:
            message = child.stdout.read().decode(errors="replace").strip()
            status = child.wait()
        finally:
            _running.discard(child)
    if status:
        ending = f"signal {-status}" if status < 0 else f"status {status}"
        raise BackendError(
            f"could not {what}: {message or f'the process ended with {ending}; try again'}"
        )


def cancel_jobs() -> None:
    """Interrupt every install, download and conversion.

    Each waiting `run_job` raises BackendError.
    """
    for child in list(_running):
        child.terminate()


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _main(module: str, function: str, *args: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    status = 0
    try:
        getattr(importlib.import_module(module), function)(*args)
    except (BackendError, OSError) as error:
        print(error)
        status = 1
    except Exception as error:
        print(f"{type(error).__name__}: {error}")
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    # rattler's threads can crash the interpreter while it finalises.
    os._exit(status)


if __name__ == "__main__":
    _main(*sys.argv[1:])
