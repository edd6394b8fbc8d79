"""The types of preset values: how each is parsed, and how an editor checks it.

A parser raises ValueError with what it expected. It never quotes the value, which may be a key.
"""

import json
import math
import os
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec

from backends.spec import AUTO_CONTEXT, PORT
from gateway.presets.document import MAX_BYTES

_BOOLEANS = dict.fromkeys(("true", "on", "1", "enabled", "yes"), True)
_BOOLEANS |= dict.fromkeys(("false", "off", "0", "disabled", "no"), False)
_SHELL_WORDS = frozenset(("|", "||", "&", "&&", ">", ">>", "2>&1"))
_UNITS = {"M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"', "'": "'"}


@dataclass(frozen=True)
class Type:
    parse: Callable[[Any], Any]
    schema: Mapping[str, Any]


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("one value, not a list or a mapping")
    if "\0" in value:
        raise ValueError("text without a NUL character")
    return value


def boolean(value: Any) -> bool:
    if (meant := _BOOLEANS.get(text(value).lower())) is None:
        raise ValueError("true or false")
    return meant


def toggle(value: Any) -> bool | None:
    if text(value).lower() not in (*_BOOLEANS, "auto", "-1"):
        raise ValueError("on, off or auto")
    return _BOOLEANS.get(value.lower())


def integer(value: Any) -> int:
    if not (whole := re.fullmatch(r"([-+]?[0-9]{1,20})(?:\.0{1,2}|\.0{4,})?", text(value))):
        raise ValueError("a whole number in plain digits, such as 4096")
    return int(whole[1])


def number(value: Any) -> float:
    try:
        if math.isfinite(result := float(text(value))):
            return result
    except ValueError:
        pass
    raise ValueError("a number, such as 0.7")


def seconds(value: Any) -> float:
    if (result := number(value)) < 0:
        raise ValueError("a number of seconds, 0 or more")
    return result


def limit(value: Any) -> int | None:
    """llama.cpp writes "no limit" as a negative number."""
    return result if (result := integer(value)) >= 0 else None


def context_cap(value: Any) -> int:
    try:
        return AUTO_CONTEXT if text(value).lower() == "auto" else max(integer(value), 0)
    except ValueError:
        raise ValueError("a whole number in plain digits, such as 4096, or auto") from None


def layers(value: Any) -> str:
    try:
        return str(value.lower() if text(value).lower() in ("auto", "all") else integer(value))
    except ValueError:
        raise ValueError("a whole number, auto or all") from None


def path(value: Any) -> str:
    # Links are not resolved: the parts of a split model are found beside the name that was given.
    is_windows = re.match(r"[A-Za-z]:[\\/]|\\\\", text(value))
    return str(value if is_windows else os.path.abspath(os.path.expanduser(value)))


def program(value: Any) -> str:
    return path(value) if os.sep in text(value) else text(value)


def items(value: Any, separators: str = ",") -> tuple[str, ...]:
    parts = value if isinstance(value, list) else re.split(f"[{separators}]", text(value))
    if any(part is None or isinstance(part, list | dict | bool) for part in parts):
        raise ValueError("a list of words; quote any that YAML reads as something else")
    return tuple(word for part in parts if (word := str(part).strip()))


def urls(value: Any) -> tuple[str, ...]:
    found = items(value)
    try:
        parts = [urlsplit(url.replace(PORT, "1")) for url in found]
        schemes = ("http", "https", "dns+http")
        valid = all(
            p.scheme in schemes and p.hostname and p.port != 0 and not p.query for p in parts
        )
    except ValueError:
        valid = False
    if not found or not valid or any("@" in part.netloc for part in parts):
        raise ValueError(
            "addresses like http://host:8080 or dns+http://name:8080, with any key in `api-key`"
        )
    return tuple(dict.fromkeys(url.rstrip("/").removesuffix("/v1") for url in found))


def json_object(value: Any) -> dict[str, Any]:
    expected = 'a JSON object, such as {"enable_thinking": false}'
    try:
        result = json.loads(value) if isinstance(value, str) else value
        json.dumps(result, allow_nan=False)
    except json.JSONDecodeError as error:
        raise ValueError(f"{expected} ({error.msg} at character {error.pos + 1})") from None
    except (ValueError, RecursionError):
        raise ValueError(expected) from None
    if not isinstance(result, dict):
        raise ValueError(expected)
    return result


def file_text(value: Any) -> str:
    try:
        with open(path(value), encoding="utf-8-sig") as file:
            content = file.read(MAX_BYTES + 1)
    except UnicodeError:
        raise ValueError("a UTF-8 text file") from None
    if len(content) > MAX_BYTES:
        raise ValueError(f"a file of {MAX_BYTES >> 20} MiB at most")
    return content


def strings(value: Any) -> list[str]:
    """A YAML list, or one string with llama.cpp's backslash escapes."""
    if isinstance(value, list):
        return [text(item if isinstance(item, list | dict) else str(item)) for item in value]
    return [re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), text(value))]


def stop_strings(value: Any) -> list[str]:
    """INI has no lists, so a JSON list is read as one. `[INST]` is not JSON, and stays a string."""
    with suppress(msgspec.DecodeError, TypeError):
        value = msgspec.json.decode(value, type=list[str])
    return list(filter(None, strings(value)))


class _Message(msgspec.Struct):
    role: Literal["system", "user", "assistant"]
    content: str = ""


def messages_file(value: Any) -> tuple[tuple[str, str], ...]:
    try:
        messages = msgspec.json.decode(file_text(value), type=list[_Message])
    except msgspec.DecodeError as error:
        expected = "a file with a JSON list of messages, each with a role and a content"
        raise ValueError(f"{expected} ({error})") from None
    return tuple((message.role, message.content) for message in messages)


def biases(value: Any) -> list[list[int | float | bool]]:
    found = [
        re.fullmatch(r"([0-9]{1,10})(-inf|[-+][0-9]{1,9}(?:\.[0-9]+)?)", item)
        for item in items(value)
    ]
    if not all(found):
        raise ValueError("a token id with a signed bias, such as 15043-1")
    # JSON has no infinity; llama-server reads false as "never".
    return [[int(m[1]), False if m[2] == "-inf" else float(m[2])] for m in found if m]


def _or_variable(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {"anyOf": [schema, {"type": "string", "pattern": r"\$\{"}]}


def whole_number_in(low: int, high: int = 2**31 - 1) -> Type:
    def parse(value: Any) -> int:
        if not low <= (result := integer(value)) <= high:
            raise ValueError(f"a whole number from {low} to {high}")
        return result

    return Type(parse, INTEGER.schema)


def variables(value: Any) -> tuple[tuple[str, str], ...]:
    """A YAML mapping or list, or words as a shell would split them."""
    words = [f"{k}={item}" for k, item in value.items()] if isinstance(value, dict) else value
    try:
        pairs = [
            text(word).partition("=")
            for word in (words if isinstance(words, list) else shlex.split(words))
        ]
    except ValueError:
        pairs = []
    if not pairs or not all(name.isidentifier() and sign for name, sign, _ in pairs):
        raise ValueError("variables such as CUDA_VISIBLE_DEVICES=0 GGML_CUDA_NO_PINNED=1")
    return tuple(sorted({name: setting for name, _, setting in pairs}.items()))


def command(value: Any) -> tuple[str, ...]:
    """A YAML list, or words as a shell would split them. It may have comment lines."""
    if isinstance(value, list):
        words = strings(value)
    else:
        lines = [line for line in text(value).splitlines() if not line.lstrip().startswith("#")]
        try:
            words = shlex.split("\n".join(lines).replace("\\\n", " "))
        except ValueError:
            raise ValueError("a command line whose quotes are closed") from None
    if not words or (isinstance(value, str) and _SHELL_WORDS.intersection(words)):
        raise ValueError("one program with its arguments; for a shell, write sh -c '...'")
    return (program(words[0]), *words[1:])


def size(value: Any) -> int:
    if not (
        found := re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?) *([MGT])(?:I?B)?", text(value).upper())
    ):
        raise ValueError("a size with its unit, such as 8GiB or 500MiB")
    return int(float(found[1]) * _UNITS[found[2]])


def route(value: Any) -> str:
    if not re.fullmatch(r"/\S*", text(value)):
        raise ValueError("a path such as /health")
    return str(value)


def choice(*words: str) -> Type:
    """Where `on` and `off` are among the words, any boolean stands for one of them."""
    spellings = (
        {word: "on" if meant else "off" for word, meant in _BOOLEANS.items()}
        if "off" in words
        else {}
    )

    def parse(value: Any) -> str:
        word = text(value).lower()
        if (word := spellings.get(word, word)) not in words:
            raise ValueError(f"one of {', '.join(words)}")
        return word

    return Type(parse, _or_variable({"enum": [*words, *((True, False) if spellings else ())]}))


_LIST = {"type": ["string", "array"]}
TEXT = Type(text, {"type": ["string", "number", "boolean"]})
BOOLEAN = Type(boolean, _or_variable({"enum": [True, False, 1, 0, *_BOOLEANS]}))
TOGGLE = Type(toggle, _or_variable({"enum": [True, False, 1, 0, "auto", *_BOOLEANS]}))
INTEGER = Type(integer, _or_variable({"type": "integer"}))
CONTEXT_CAP = Type(context_cap, {"anyOf": [INTEGER.schema, {"const": "auto"}]})
LIMIT = Type(limit, INTEGER.schema)
VARIABLES = Type(variables, {"type": ["string", "array", "object"]})
NUMBER = Type(number, _or_variable({"type": "number"}))
SECONDS = Type(seconds, NUMBER.schema)
PROGRAM = Type(program, TEXT.schema)
COMMAND = Type(command, _LIST)
SIZE = Type(size, TEXT.schema)
ROUTE = Type(route, TEXT.schema)
NAMES = Type(items, _LIST)
URLS = Type(urls, _LIST)
STRINGS = Type(strings, _LIST)
STOP_STRINGS = Type(stop_strings, _LIST)
BREAKERS = Type(lambda value: [] if value == "none" else strings(value), _LIST)
BIASES = Type(biases, _LIST)
SAMPLERS = Type(lambda value: list(items(value, ";,")), _LIST)
EFFORT = Type(lambda value: None if text(value).lower() == "default" else value, TEXT.schema)
OBJECT = Type(json_object, {"type": ["object", "string"]})
TEXT_FILE = Type(file_text, TEXT.schema)
MESSAGES_FILE = Type(messages_file, TEXT.schema)
OBJECT_FILE = Type(lambda value: json_object(file_text(value)), TEXT.schema)


def _option_text(value: Any) -> str:
    if isinstance(value, dict):
        return json.dumps(value)
    return ",".join(items(value)) if isinstance(value, list) else text(value)


OPTION_TYPES = {
    "switch": Type(lambda value: str(boolean(value)).lower(), BOOLEAN.schema),
    "toggle": Type(
        lambda value: {True: "on", False: "off", None: "auto"}[toggle(value)], TOGGLE.schema
    ),
    "integer": Type(lambda value: str(integer(value)), INTEGER.schema),
    "number": Type(lambda value: repr(number(value)).removesuffix(".0"), NUMBER.schema),
    "layers": Type(
        layers, _or_variable({"anyOf": [{"type": "integer"}, {"enum": ["auto", "all"]}]})
    ),
    "path": Type(path, TEXT.schema),
    "paths": Type(lambda value: ",".join(map(path, items(value))), _LIST),
    "text": Type(_option_text, {"type": ["string", "number", "boolean", "array", "object"]}),
}
"""The type for each kind of flag. Values are normalised, so that equal settings share a worker."""
