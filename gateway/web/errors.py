"""Errors in each API's shape."""

from gateway.chat.errors import GatewayError
from gateway.chat.request import Json

OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
ANTHROPIC_TYPES = OPENAI_TYPES | {
    404: "not_found_error",
    413: "request_too_large",
    503: "overloaded_error",
}


def openai_error(error: GatewayError) -> Json:
    kind = OPENAI_TYPES.get(
        error.status, "invalid_request_error" if error.status < 500 else "server_error"
    )
    return {
        "error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}
        | error.details
    }


def anthropic_error(error: GatewayError) -> Json:
    kind = ANTHROPIC_TYPES.get(
        error.status, "invalid_request_error" if error.status < 500 else "api_error"
    )
    if error.code == "context_length_exceeded":
        # Claude Code compacts on exactly these words, and reads both numbers.
        sizes = "{n_prompt_tokens} tokens > {n_ctx} maximum"
        message = f"prompt is too long: {sizes.format(**error.details) if error.details else error}"
        return {"type": "error", "error": {"type": kind, "message": message}}
    return {"type": "error", "error": {"type": kind, "message": error.message} | error.details}


def ollama_error(error: GatewayError) -> Json:
    return {"error": error.message} | error.details


def error_body(route: str, error: GatewayError) -> Json:
    if route.startswith("/api/"):
        return ollama_error(error)
    return anthropic_error(error) if route.startswith("/v1/messages") else openai_error(error)
