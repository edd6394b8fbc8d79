"""What the model is asked, and what counts as right. A new check is one row of `CHECKS`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from gateway.chat.events import Call
from gateway.chat.request import Json
from gateway.cli.probe.results import Advice, Reply, Verdict, json_object

PASS = Verdict("pass")
END_MARKER = "{end_marker}"
"""Stands for the model's own end token."""


@dataclass(frozen=True)
class Check:
    name: str
    messages: list[Json]
    judge: Callable[[list[Reply]], Verdict]
    fields: Json = field(default_factory=dict)
    follow_up: Callable[[Reply], list[Json]] = lambda reply: []
    """The messages that a second turn adds, if there is to be one."""
    reads_reply: bool = True
    """The reply must be whole and free of markup."""
    forbids_thought: bool = False


def _object(**properties: str) -> Json:
    typed = {name: {"type": kind} for name, kind in properties.items()}
    return {"type": "object", "properties": typed, "required": list(properties)}


def _tool(name: str, description: str, **properties: str) -> Json:
    function = {"name": name, "description": description, "parameters": _object(**properties)}
    return {"tools": [{"type": "function", "function": function}]}


def _user(text: str) -> Json:
    return {"role": "user", "content": text}


def _with_results(calls: list[Call]) -> list[Json]:
    """The assistant's calls, and the weather as the result of each."""
    made = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in calls
    ]
    results = [{"role": "tool", "tool_call_id": call.id, "content": FORECAST} for call in calls]
    return [{"role": "assistant", "content": "", "tool_calls": made}, *results]


WEATHER = _tool("get_weather", "Get the current weather in one city.", city="string")
FORECAST = '{"temperature_celsius": 23, "sky": "clear"}'
EDITOR = _tool(
    "edit_file",
    "Replace old_text with new_text in a file. Both must have the file's exact indentation.",
    path="string",
    old_text="string",
    new_text="string",
)
SOURCE = "def total(items):\n    result = 0\n    for item in items:\n        result += item\n"
NEW_LINE = "        print(result)\n"
EDIT = (
    f"This is sum.py:\n\n```python\n{SOURCE}```\n\nUse edit_file to add the line `print(result)` "
    "inside the loop, straight after `result += item`. Change nothing else."
)
PLACE = _object(city="string", country="string") | {"additionalProperties": False}
SUM = _user("What is 17 + 25?")
RULES = " ".join(f"Shelf {number} holds {number * 7} books." for number in range(1, 61))

STILL_THINKS = "It thinks even when told not to."
NO_CACHE = Advice(
    "preset",
    "The worker processed a prompt again that it had just seen. The cache is off, other clients "
    "took the slot, or the template changes the start of the prompt.",
    "cache-prompt",
    "Set `cache-prompt = true`, and `swa-full = true` for a sliding-window model.",
    {"cache-prompt": "true"},
)
NO_GRAMMAR = Advice(
    "dialect",
    "A grammar makes even a weak model write valid JSON, so none was applied.",
    "dialect",
    "Set `dialect` to the model's family, and leave `validate` on.",
)


def _require(is_right: object, fault: str) -> Verdict:
    return PASS if is_right else Verdict("fail", fault)


def _says(pattern: str, fault: str) -> Callable[[list[Reply]], Verdict]:
    return lambda turns: _require(re.search(pattern, turns[-1].text, re.IGNORECASE), fault)


def _thinking_off(turns: list[Reply]) -> Verdict:
    if turns[0].text.strip() and turns[0].reasoning.strip():
        return Verdict("skip", STILL_THINKS)
    return _require(turns[0].text.strip(), "It gave no answer.")


def _thinking_on(turns: list[Reply]) -> Verdict:
    if turns[0].text.strip() and not turns[0].reasoning.strip():
        return Verdict("skip", "It shows no thought, and may have no thinking mode.")
    return _require(turns[0].text.strip(), "It gave no answer.")


def _asks_for(city: str, turns: list[Reply]) -> bool:
    calls = (arguments for reply in turns for arguments in reply.arguments_for("get_weather"))
    return any(city in str(arguments.get("city")).lower() for arguments in calls)


def _call(turns: list[Reply]) -> Verdict:
    return _require(_asks_for("paris", turns), "It did not call get_weather for Paris.")


def _parallel_calls(turns: list[Reply]) -> Verdict:
    if not (_asks_for("paris", turns) and _asks_for("tokyo", turns)):
        return Verdict("fail", "It did not call get_weather for both cities.")
    return Verdict("pass", "It makes one call in each turn.") if len(turns) > 1 else PASS


def _after_a_lone_call(reply: Reply) -> list[Json]:
    return _with_results(reply.calls) if len(reply.calls) == 1 else []


def _edit(turns: list[Reply]) -> Verdict:
    """Any edit is right that leaves the right file."""
    source, edits = SOURCE, turns[0].arguments_for("edit_file")
    if not edits:
        return Verdict("fail", "It did not call edit_file.")
    for edit in edits:
        source = source.replace(str(edit.get("old_text")), str(edit.get("new_text")), 1)
    lines = [line.rstrip() for line in source.split("\n") if line.strip()]
    is_right = lines == (SOURCE + NEW_LINE).splitlines()
    return _require(is_right, "Its edit does not leave the line in place, rightly indented.")


def _schema(turns: list[Reply]) -> Verdict:
    place = json_object(turns[0].text)
    if {name: type(value) for name, value in place.items()} != {"city": str, "country": str}:
        return Verdict("fail", "The answer does not fit the schema.", NO_GRAMMAR)
    return _require("paris" in place["city"].lower(), "The JSON fits, but does not name Paris.")


def _second_question(reply: Reply) -> list[Json]:
    answer = {"role": "assistant", "content": reply.text or "14."}
    return [answer, _user("How many books are on shelf 3?")]


def _cache(turns: list[Reply]) -> Verdict:
    first, second = turns
    seen = first.usage.get("prompt_tokens", 0)
    cached = second.usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
    if not cached and not second.timings.get("prompt_n"):
        return Verdict("skip", "Its server reports no cached tokens.")
    detail = f"The second turn reused {cached} tokens, after a prompt of {seen}."
    return Verdict("pass", detail) if cached >= seen / 2 else Verdict("fail", detail, NO_CACHE)


CHECKS = (
    Check(
        "answer",
        [_user("What is the capital of France? Answer in one sentence.")],
        _says("paris", "It did not name Paris."),
    ),
    Check("thinking off", [SUM], _thinking_off, forbids_thought=True),
    Check("thinking on", [SUM], _thinking_on, {"think": True}),
    Check("call", [_user("What is the weather in Paris now? Use the tool.")], _call, WEATHER),
    Check(
        "parallel calls",
        [_user("What is the weather in Paris and in Tokyo now? Call the tool for both at once.")],
        _parallel_calls,
        WEATHER | {"parallel_tool_calls": True},
        follow_up=_after_a_lone_call,
    ),
    Check(
        "tool result",
        [
            _user("How many degrees Celsius is it in Paris now?"),
            *_with_results([Call("call00001", "get_weather", '{"city": "Paris"}')]),
        ],
        _says(r"(?<!\d)23(?!\d)|twenty.three", "It did not give the tool's 23 degrees."),
        WEATHER,
    ),
    Check("indented edit", [_user(EDIT)], _edit, EDITOR),
    Check(
        "schema",
        [_user("Give the city and the country of the Eiffel Tower, as JSON.")],
        _schema,
        {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "place", "strict": True, "schema": PLACE},
            }
        },
    ),
    Check(
        "marker text",
        [_user(f'A log has the line "rose {END_MARKER} tulip". What is its last word?')],
        _says("tulip", "It did not read past a marker in the message."),
    ),
    Check(
        "prompt cache",
        [{"role": "system", "content": RULES}, _user("How many books are on shelf 2?")],
        _cache,
        {"max_tokens": 32},
        follow_up=_second_question,
        reads_reply=False,
    ),
)
