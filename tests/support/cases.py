"""The cases in tests/cases, and the shape in which they state a result."""

import json
from pathlib import Path

from tests.support.servers import sse


def load_cases(name):
    text = (Path(__file__).parents[1] / "cases" / f"{name}.jsonl").read_text()
    return [json.loads(line) for line in text.split("\n") if line]


def function(name, required, **properties):
    parameters = {"type": "object", "properties": properties, "required": required}
    return {
        "type": "function",
        "function": {"name": name, "description": name, "parameters": parameters},
    }


STRING = {"type": "string"}
TOOLS = [
    function("weather", ["city"], city=STRING),
    function("edit", ["text"], text=STRING),
    function(
        "find",
        ["code"],
        code=STRING,
        limit={"type": "integer"},
        tags={"type": "array", "items": STRING},
    ),
    function("clock", []),
]


def streamed_choice(text):
    """The choice that a client builds from a chat stream."""
    message, calls, finish = {"content": "", "reasoning_content": ""}, {}, None
    for chunk in sse(text):
        assert "error" not in chunk, chunk
        for choice in chunk["choices"]:
            finish = choice.get("finish_reason") or finish
            for key in message:
                message[key] += choice["delta"].get(key) or ""
            for part in choice["delta"].get("tool_calls") or []:
                call = calls.setdefault(part["index"], {"name": "", "arguments": ""})
                for key in call:
                    call[key] += part["function"].get(key) or ""
    return {
        "message": message | {"tool_calls": [{"function": call} for call in calls.values()]},
        "finish_reason": finish,
    }


def summary(response):
    assert response.status_code == 200, response.text
    streamed = response.headers["content-type"] == "text/event-stream"
    choice = streamed_choice(response.text) if streamed else response.json()["choices"][0]
    message = choice["message"]
    functions = [call["function"] for call in message.get("tool_calls") or []]
    return {
        "reasoning": message.get("reasoning_content") or "",
        "content": message["content"] or "",
        "calls": [[f["name"], json.loads(f["arguments"])] for f in functions],
        "finish": choice["finish_reason"],
    }


def both_ways(gateway, model, **fields):
    """The result of a request, which must be the same streamed and not."""
    whole, streamed = (
        summary(gateway.chat(model, stream=stream, **fields)) for stream in (False, True)
    )
    assert whole == streamed
    return whole


def trimmed(result, keys):
    return {
        key: result[key].strip() if key in ("reasoning", "content") else result[key] for key in keys
    }
