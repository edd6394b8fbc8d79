"""What can go wrong below the gateway."""


class BackendError(Exception):
    """A worker, its program or its files failed.

    The message names the cause and, where known, the fix.
    """


class WorkerLost(BackendError):
    """The connection to a worker failed or broke off."""


class WorkerStalled(WorkerLost):
    """A worker fell silent in the middle of an answer."""


class WorkerRefused(BackendError):
    """A worker answered with an error."""

    def __init__(self, status: int, error: dict[str, object]) -> None:
        super().__init__(str(error.get("message") or f"the worker answered with status {status}"))
        self.status = status
        self.error = error


class TooLarge(BackendError):
    """A model cannot fit, even with nothing else loaded."""
