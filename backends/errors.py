"""What can go wrong below the gateway."""

import re

GAVE_UP = ("abort", "error", "insufficient_system_resource")
"""The finish reasons of an answer that its server did not finish."""
_CACHE_FULL = "Context size has been exceeded"
_DEVICE_FAILED = re.compile(r"Compute error|decode\(\) failed(?!: Invalid input batch)")


class BackendError(Exception):
    """A worker, its program or its files failed.

    The message names the cause and, where known, the fix.
    """


class WorkerLost(BackendError):
    """The connection to a worker failed or broke off."""

    may_be_repeated = True
    """False if the request may have had an effect, so that no worker is to get it again."""


class WorkerUnreached(WorkerLost):
    """No connection was made, so the request is known not to have arrived."""


class WorkerBroken(WorkerLost):
    """A worker still answers probes, and cannot be trusted with another request."""


class WorkerStalled(WorkerBroken):
    """A worker fell silent in the middle of an answer."""


class FilesChanged(WorkerBroken):
    """A file that a worker has mapped was written over."""


class WorkerRefused(BackendError):
    """A worker answered with an error."""

    def __init__(self, status: int, error: dict[str, object], retry_after: str = "") -> None:
        super().__init__(str(error.get("message") or f"the worker answered with status {status}"))
        self.status = status
        self.error = error
        self.retry_after = retry_after


class CacheFull(WorkerRefused):
    """The cache that a worker's slots share ran out, which ends all their requests."""


class TooLarge(BackendError):
    """A model cannot fit, even with nothing else loaded."""


def worker_fault(status: int, error: dict[str, object], retry_after: str = "") -> BackendError:
    """What an error in llama-server's shape means."""
    message = str(error.get("message"))
    if status == 500 and _CACHE_FULL in message:
        return CacheFull(status, error)
    if status == 500 and _DEVICE_FAILED.match(message):
        return WorkerBroken(f"it can no longer compute: {message}")
    return WorkerRefused(status, error, retry_after)
