"""Runs one heavy function in a child process, so that its memory and native threads end with it."""

import importlib
import json
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field

from backends.errors import BackendError

REPORT_SECONDS = 0.1
_PROGRESS = "\0"
"""Begins a line of the child's that is progress, and no part of an error."""
OWNER: ContextVar[str] = ContextVar("owner", default="")
"""Whom the jobs that are begun from here are for."""


@dataclass(eq=False)
class Job:
    what: str
    child: subprocess.Popen[bytes]
    owner: str = field(default_factory=OWNER.get)
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    step: str = ""
    done: int = 0
    total: int = 0
    cancelled: bool = False

    def cancel(self) -> None:
        """The waiting `run_job` raises BackendError. What was downloaded is kept for next time."""
        self.cancelled = True
        self.child.terminate()


_running: list[Job] = []
"""This process's own children."""


def running_jobs() -> list[Job]:
    return list(_running)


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
        job, said = Job(what, child), []
        _running.append(job)
        try:
            for line in (raw.decode(errors="replace") for raw in child.stdout or ()):
                if line.startswith(_PROGRESS):
                    job.step, job.done, job.total = json.loads(line[1:])
                else:
                    said.append(line)
            status = child.wait()
        finally:
            _running.remove(job)
    if status:
        ending = f"signal {-status}" if status < 0 else f"status {status}"
        cause = "".join(said).strip() or f"the process ended with {ending}; try again"
        raise BackendError(f"could not {what}: {'it was cancelled' if job.cancelled else cause}")


def cancel_jobs() -> None:
    """Interrupt every install, download and conversion."""
    for job in running_jobs():
        job.cancel()


class Progress:
    """Tells a job's parent how many bytes of one step are done."""

    def __init__(self, step: str, total: int, done: int = 0) -> None:
        self._step, self._total, self._done = step, total, done
        self._due = 0.0
        self.add(0)

    def add(self, size: int) -> None:
        self._done += size
        if time.monotonic() >= self._due or self._done == self._total:
            self._due = time.monotonic() + REPORT_SECONDS
            print(_PROGRESS + json.dumps([self._step, self._done, self._total]), flush=True)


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
