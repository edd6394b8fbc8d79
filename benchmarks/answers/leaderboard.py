"""Questions of the Berkeley Function Calling Leaderboard, and how a reply to one is marked.

The questions and their keys are by the Gorilla project's authors, under the Apache 2.0 licence.
They are downloaded into the cache.
"""

import json
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

from benchmarks.answers.question import Chat, Json, Question, calls_in
from gateway.settings import Settings

PACKAGE, VERSION = "bfcl_eval", "2026.3.23"
TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
OPTIONAL = ""
"""Among a key's values for an argument, this means that the argument may be left out."""


def call_questions(category: str, first: int, every: int) -> Iterator[Question]:
    for case, key in _cases(category, first, every):
        yield Question(case["id"], partial(_asked_as_calls, case, key))


def extraction_questions(category: str, first: int, every: int) -> Iterator[Question]:
    """The question's one function is sent as `response_format`."""
    for case, key in _cases(category, first, every):
        yield Question(f"{case['id']} as JSON", partial(_asked_as_json, case, key))


def _asked_as_calls(case: Json, key: list[Json], chat: Chat) -> bool:
    tools = [{"type": "function", "function": _function(each)} for each in case["function"]]
    calls = calls_in(chat(case["question"][0], tools=tools))
    return is_right([(call.name, call.arguments) for call in calls], key)


def _asked_as_json(case: Json, key: list[Json], chat: Chat) -> bool:
    function = _function(case["function"][0])
    wanted = {
        "name": "answer",
        "description": function["description"],
        "schema": function["parameters"],
    }
    reply = chat(
        case["question"][0], response_format={"type": "json_schema", "json_schema": wanted}
    )
    return is_right([(function["name"], json.loads(reply["content"] or ""))], key)


def _cases(category: str, first: int, every: int) -> Iterator[tuple[Json, list[Json]]]:
    """Each with its key. An irrelevant question has none, since the right reply makes no call."""
    name = f"BFCL_v4_{category}.json"
    answers = [] if "irrelevance" in category else _lines(f"possible_answer/{name}")
    keys = {answer["id"]: answer["ground_truth"] for answer in answers}
    for case in _lines(name)[first::every]:
        yield case, keys[case["id"]] if answers else []


def _lines(name: str) -> list[Json]:
    with zipfile.ZipFile(_wheel()) as archive:
        lines = archive.read(f"{PACKAGE}/data/{name}").splitlines()
    return [json.loads(line) for line in lines if line]


def _wheel() -> Path:
    folder = Settings().cache.folder / "benchmark-questions"
    wheel = folder / f"{PACKAGE}-{VERSION}-py3-none-any.whl"
    if not wheel.exists():
        download = ["download", "-q", "--no-deps", "-d", str(folder), f"{PACKAGE}=={VERSION}"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    return wheel


def _function(function: Json) -> Json:
    name = function["name"].replace(".", "_")
    return function | {"name": name, "parameters": _json_schema(function["parameters"])}


def _json_schema(node: Json) -> Json:
    schema = node | {"type": TYPES.get(node.get("type", "any"), node.get("type"))}
    if "properties" in node:
        members = node["properties"].items()
        schema["properties"] = {name: _json_schema(member) for name, member in members}
    if "items" in node:
        schema["items"] = _json_schema(node["items"])
    return schema


def is_right(calls: list[tuple[str, Any]], key: list[Json]) -> bool:
    """The calls may come in any order."""
    wanted = [(name.replace(".", "_"), allowed) for call in key for name, allowed in call.items()]
    return len(calls) == len(wanted) and any(
        all(
            name == wanted_name and _is_same(arguments, allowed)
            for (name, arguments), (wanted_name, allowed) in zip(order, wanted, strict=True)
        )
        for order in permutations(calls)
    )


def _is_same(got: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(got, dict) and _fits(got, wanted)
    if isinstance(wanted, list):
        return isinstance(got, list) and len(got) == len(wanted) and all(map(_is_same, got, wanted))
    if isinstance(wanted, str) and isinstance(got, str):
        return _plain(got) == _plain(wanted)
    return bool(got == wanted) and isinstance(got, bool) == isinstance(wanted, bool)


def _fits(arguments: Json, key: Json) -> bool:
    choices = {name: each if isinstance(each, list) else [each] for name, each in key.items()}
    are_allowed = all(
        any(_is_same(value, choice) for choice in choices.get(name, []))
        for name, value in arguments.items()
    )
    return are_allowed and all(name in arguments or OPTIONAL in choices[name] for name in choices)


def _plain(text: str) -> str:
    """The leaderboard compares text without case, spaces and punctuation."""
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')
