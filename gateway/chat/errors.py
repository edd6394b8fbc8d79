"""The one error that every API can send, and the faults that are worth another try."""

import re
from typing import Any

# llama-server answers 500 to a field of the wrong type and to a token that it lacks.
CLIENTS_MISTAKE = re.compile(r"^\[json\.exception\.(type_error|out_of_range)|_M_range_check")
NO_RETRY = {"x-should-retry": "false"}
"""Without this header, OpenAI's and Anthropic's SDKs send a request again after any 5xx."""
PERMANENT_CODES = ("model_disabled", "model_too_large", "template_error")
PASSING_STATUSES = (408, 409, 429)
ALREADY_SENT = "x-request-sent"
"""The header that keeps another gateway from passing a request on to a second node."""
ANOTHER_MODEL = "use a model that was trained for a longer context"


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
        is_permanent = code in PERMANENT_CODES or (status < 500 and status not in PASSING_STATUSES)
        self.headers = (NO_RETRY if is_permanent else {}) | (headers or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.status, self.message), vars(self)


class Unavailable(GatewayError):
    """This model cannot answer now, and another might."""


class SchemaViolation(GatewayError):
    """A reply does not fit the client's schema."""


class Loop(GatewayError):
    """The model repeated itself past a limit, and was stopped."""


class EndedEarly(Exception):
    """The model ended its turn inside a thought, a call or a sentence, or said nothing."""


class NoRoomYet(Exception):
    """The prompt does not fit in the worker's context beside the requests that are running."""


def bad_request(message: str, param: str | None = None) -> GatewayError:
    return GatewayError(400, message, param=param)


def context_exceeded(prompt: int, limit: int, advice: str) -> GatewayError:
    """The error uses the words that clients look for before they compact a conversation."""
    message = (
        f"This model's maximum context length is {limit} tokens. However, your messages "
        f"resulted in {prompt} tokens. Shorten the messages, or {advice}."
    )
    sizes = {"n_prompt_tokens": prompt, "n_ctx": limit}
    code = "context_length_exceeded"
    return GatewayError(400, message, code=code, param="messages", details=sizes)


def worker_error(
    status: int, error: dict[str, Any], retry_after: str = "", context_advice: str = ANOTHER_MODEL
) -> GatewayError:
    """Turn an error in llama-server's shape into ours."""
    message = str(error.get("message") or f"The worker answered with status {status}.")
    if error.get("type") == "exceed_context_size_error":
        if "n_ctx" not in error:
            message = f"This is over the model's maximum context length: {message}"
            return GatewayError(400, message, code="context_length_exceeded", param="messages")
        prompt, limit = int(error.get("n_prompt_tokens", 0)), int(error["n_ctx"])
        return context_exceeded(prompt, limit, context_advice)
    if status == 429:
        headers = {"retry-after": retry_after if retry_after.isdecimal() else "5"}
        message = f"The model's server is over a limit: {message}"
        return Unavailable(429, message, code="rate_limit_exceeded", headers=headers)
    if status in (502, 503, 504, 529):
        return Unavailable(502, f"The worker failed: {message}", code="worker_error")
    if status in (400, 413, 422, 501):
        code = "unsupported" if error.get("code") == "unsupported" else None
        return GatewayError(400, message, code=code)
    if CLIENTS_MISTAKE.search(message):
        return bad_request(f"Invalid request: {message}")
    # A status such as 401 or 404 means that the preset's key or model name is wrong.
    headers = NO_RETRY if status < 500 and status not in PASSING_STATUSES else {}
    return GatewayError(502, f"The worker failed: {message}", code="worker_error", headers=headers)
