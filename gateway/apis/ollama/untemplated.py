"""A generate request with `raw` or `suffix`, as plain text."""

from dataclasses import replace

from gateway.apis.ollama.decode import GenerateBody
from gateway.chat.errors import bad_request
from gateway.chat.request import ChatRequest
from gateway.dialects.plain import TextRequest
from gateway.observe.left_out import left_out
from gateway.observe.trace import Trace


def untemplated(body: GenerateBody, request: ChatRequest, trace: Trace) -> TextRequest:
    if body.images:
        raise bad_request("`images` cannot be used with `raw` or `suffix`.", "images")
    if body.system and body.raw:
        raise bad_request("`system` cannot be used with `raw`. Put it in the prompt.", "system")
    if body.system:  # Ollama too has no place for it around a suffix.
        left_out(trace, "field", "system")
    settings = replace(request, messages=[])
    if not body.suffix:
        return TextRequest(settings, "/completion", [body.prompt])
    around = {"input_prefix": body.prompt or "", "input_suffix": body.suffix}
    return TextRequest(replace(settings, fields=settings.fields | around), "/infill", [""])
