"""What a response repeats of its request, with every key that Open Responses requires."""

from gateway.chat.request import Json

DEFAULTS: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "previous_response_id": None,
    "prompt_cache_key": None,
    "safety_identifier": None,
    "temperature": 1.0,
    "top_p": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "metadata": {},
    "store": True,
}
FIXED: Json = {"background": False, "top_logprobs": 0, "truncation": "disabled"}
# The keys that a request may leave out of an object of each type, and a response may not.
REQUIRED: dict[str, Json] = {
    "function": {"description": None, "parameters": None, "strict": None},
    "json_schema": {"name": "response", "description": None, "strict": False},
    "allowed_tools": {"mode": "auto", "tools": []},
}


def echo_of(body: Json) -> Json:
    """`body` has been validated as a `decode.Body`."""
    echo = {
        name: default if body.get(name) is None else body[name]
        for name, default in DEFAULTS.items()
    }
    choice = echo["tool_choice"]
    if isinstance(choice, dict) and choice["type"] == "allowed_tools":
        echo["tool_choice"] = _filled(choice)
    if isinstance(reasoning := body.get("reasoning"), dict):
        echo["reasoning"] = {"effort": None, "summary": None} | reasoning
    else:
        echo["reasoning"] = None
    text = body.get("text") or {}
    echo["text"] = text | {"format": _filled({"type": "text"} | (text.get("format") or {}))}
    echo["tools"] = [_filled(tool) for tool in body.get("tools") or ()]
    echo["service_tier"] = "flex" if body.get("service_tier") == "flex" else "default"
    return echo | FIXED


def _filled(sent: Json) -> Json:
    required = REQUIRED.get(sent["type"], {})
    return sent | {name: value for name, value in required.items() if sent.get(name) is None}
