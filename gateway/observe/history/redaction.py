"""What of a record may reach the disk: nothing that a client or a model wrote."""

from collections.abc import Callable

from gateway.observe.records import Figures

OWN_WORDS = {
    "admin_only": "",
    "cancelled": "",
    "context_length_exceeded": "This model's maximum context length",
    "invalid_api_key": "",
    "loop": "",
    "model_disabled": "",
    "model_load_failed": "Cannot load",
    "model_loading": "",
    "model_not_allowed": "",
    "model_too_large": "",
    "model_unloaded": "",
    "no_room": "",
    "node_lost": "",
    "queue_full": "",
    "rate_limit_exceeded": "This key is limited",
    "request_crashes_worker": "",
    "too_many_connections": "",
}
"""The codes whose messages quote no request, if they begin so. No other message is kept."""
FIXED = ("The gateway is shutting down.", "The body stopped arriving.", "The client left.")
"""Messages that have no code, and are always the same."""
IN_GENERAL = {
    "context_length_exceeded": "The prompt was too long for the model's context.",
    "crash_loop": "The worker was in a crash loop.",
    "host_not_allowed": "Its Host header was not allowed. See --allowed-hosts.",
    "input_too_long": "An input was too long for the model.",
    "model_not_found": "No model had the name that it asked for.",
    "origin_not_allowed": "Its web origin was not allowed. See --cors-origins.",
    "rate_limit_exceeded": "The model's server was over a limit.",
    "request_too_large": "Its body was too large.",
    "schema_violation": "The reply did not fit the client's schema.",
    "template_error": "The chat template failed on its messages.",
    "unsupported": "It asked for a feature that is not offered.",
    "worker_error": "The worker answered with an error.",
    "worker_lost": "The worker was lost.",
}
NOT_KEPT = "The exact message was not kept, since it may quote the request."
UNKNOWN_PATH = "an unknown path"


def redacted(figures: Figures, preset_name: Callable[[str], str]) -> Figures:
    """`preset_name` gives the preset that a client's name stands for, or an empty string."""
    return {
        **figures,
        "path": figures["route"] or UNKNOWN_PATH,
        "asked_model": preset_name(figures["asked_model"]),
        "message": _message(figures["message"], figures["error"]),
        "fallback_cause": _message(figures["fallback_cause"], figures["fallback_error"]),
    }


def _message(message: str | None, code: str | None) -> str | None:
    if not message or message in FIXED:
        return message
    if code is None:
        return NOT_KEPT
    if code in OWN_WORDS and message.startswith(OWN_WORDS[code]):
        return message
    return f"{IN_GENERAL.get(code, f'The error was `{code}`.')} {NOT_KEPT}"
