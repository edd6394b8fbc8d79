"""Earlier calls as text, for a template that writes none into a history."""

import json

from gateway.chat.request import Json
from gateway.dialects.syntax import Calls, Envelope, Literals


def calls_as_text(syntax: Calls | None, calls: list[Json]) -> str:
    """In the family's own syntax where that is a plain list, since the model will imitate it."""
    functions = [call["function"] for call in calls]
    if syntax and syntax.arguments == Literals("python"):
        written = [f"{f['name']}({', '.join(f'{k}={v!r}' for k, v in f['arguments'].items())})" for f in functions]
    else:
        written = [json.dumps(function, ensure_ascii=False) for function in functions]
    if syntax and syntax.start and isinstance(syntax.arguments, Envelope | Literals):
        return syntax.open[0] + syntax.start + ", ".join(written) + syntax.close.replace("\n", "")
    return "\n".join(written)


def with_calls_in_text(message: Json, syntax: Calls | None) -> Json:
    if "tool_calls" not in message:
        return message
    text = "\n".join(filter(None, [message["content"], calls_as_text(syntax, message["tool_calls"])]))
    return {key: value for key, value in message.items() if key != "tool_calls"} | {"content": text}
