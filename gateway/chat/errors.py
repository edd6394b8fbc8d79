"""The one error that every API knows how to send."""

from typing import Any


class GatewayError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        details: dict[str, Any] | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.details = details or {}
        self.headers = headers or {}


def bad_request(message: str, param: str | None = None) -> GatewayError:
    return GatewayError(400, message, param=param)


def worker_error(status: int, error: dict[str, Any]) -> GatewayError:
    """An error in llama-server's shape, as ours."""
    message = str(error.get("message") or f"The worker answered with status {status}.")
    if status in (400, 413, 422, 501):
        return GatewayError(400, message)
    return GatewayError(502, f"The worker failed: {message}", code="worker_error")
