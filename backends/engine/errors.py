"""How a start or a request fails."""

from typing import Any

KINDS = {
    400: "invalid_request_error",
    401: "authentication_error",
    500: "server_error",
    501: "not_supported_error",
}


class LoadError(Exception):
    """The engine cannot start."""


class Refusal(Exception):
    """A request's failure, in llama-server's shape."""

    def __init__(self, status: int, message: str, **details: object) -> None:
        super().__init__(message)
        self.status = status
        self.body: dict[str, Any] = {
            "error": {"code": status, "message": message, "type": KINDS[status]} | details
        }


def lacking(what: str) -> Refusal:
    return Refusal(501, f"The Python engine lacks {what}. Use `engine = llama-server` for that.")
