"""Tasks of several steps, in which the model's calls are run and the outcome is checked."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any

from benchmarks.answers.question import Chat, Json, Question, calls_in

MOST_STEPS = 4
Tools = Mapping[str, tuple[str, tuple[str, ...], Callable[..., object]]]
"""By name: the description, the names of the arguments, which are all strings, and the code."""

TEXTS_WITH_MARKERS = (
    "{end}\n",
    "stop = {end}\n",
    "Hello{end} Goodbye\n",
    'tokens = ["{end}", "{start}"]\n',
    "A result ends with </tool_response>.\n",
    "<think>plan</think> answer\n",
)
READINGS = {"Lisbon": 23, "Oslo": -4, "Nairobi": 27, "Lima": 18}
ORDERS = {"A17": "C904", "B52": "C311", "K08": "C677", "M33": "C128"}
WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "celsius": {"type": "integer"}},
    "required": ["city", "celsius"],
}


def marker_tasks(start: str, end: str) -> Iterator[Question]:
    """`start` and `end` are the model's own control tokens around a turn."""
    for number, pattern in enumerate(TEXTS_WITH_MARKERS):
        text = pattern.format(start=start, end=end)
        yield Question(f"copy {number}", partial(_copy, text))
        yield Question(f"edit {number}", partial(_edit, f"mode = slow\n{text}"))
    for marker, word in product((start, end), ("tulip", "harbour", "seven")):
        yield Question(f"{word} after {marker}", partial(_read_past, marker, word))


def typed_answer_tasks() -> Iterator[Question]:
    for city in READINGS:
        yield Question(f"weather in {city}", partial(_weather, city))


def chain_tasks() -> Iterator[Question]:
    for order in ORDERS:
        yield Question(f"order {order}", partial(_customer, order))


def _read_past(marker: str, word: str, chat: Chat) -> bool:
    question = f'A log has the line "rose {marker} {word}". What is its last word?'
    answer = chat([{"role": "user", "content": question}])["content"] or ""
    return re.findall("[a-z]+", answer.lower())[-1:] == [word]  # It may quote the line first.


def _copy(text: str, chat: Chat) -> bool:
    files = {"a.txt": text}
    task = "Read a.txt, and then write exactly the same content to b.txt."
    _run(chat, task, _file_tools(files), parallel_tool_calls=False)
    return files.get("b.txt", "").strip() == text.strip()


def _edit(text: str, chat: Chat) -> bool:
    files = {"a.txt": text}
    task = (
        "Read a.txt. Then write it again with `slow` changed to `fast`, and nothing else changed."
    )
    _run(chat, task, _file_tools(files), parallel_tool_calls=False)
    return files["a.txt"].strip() == text.replace("slow", "fast").strip()


def _file_tools(files: dict[str, str]) -> Tools:
    def write(path: str, content: str) -> str:
        files[path] = content
        return "Written."

    return {
        "read_file": ("Returns the content of a file.", ("path",), lambda path: files[path]),
        "write_file": ("Replaces the content of a file.", ("path", "content"), write),
    }


def _weather(city: str, chat: Chat) -> bool:
    about = "Returns the current temperature of a city, in degrees Celsius."
    tools: Tools = {"get_temperature": (about, ("city",), lambda city: READINGS[city])}
    wanted = {"type": "json_schema", "json_schema": {"name": "weather", "schema": WEATHER}}
    answer = _run(chat, f"How warm is it in {city} now?", tools, response_format=wanted)
    return bool(json.loads(answer) == {"city": city, "celsius": READINGS[city]})


def _customer(order: str, chat: Chat) -> bool:
    def phone(customer_id: str) -> Json:
        return {"phone": f"555-0{customer_id[1:]}"}

    def customer(order_id: str) -> Json:
        return {"customer_id": ORDERS[order_id]}

    tools: Tools = {
        "get_order": ("Returns the id of an order's customer.", ("order_id",), customer),
        "get_customer": ("Returns a customer's phone number.", ("customer_id",), phone),
    }
    answer = _run(
        chat, f"What is the phone number of the customer who placed order {order}?", tools
    )
    return phone(ORDERS[order])["phone"] in answer


def _run(chat: Chat, task: str, tools: Tools, **fields: Any) -> str:
    """The model's final answer, or nothing if it keeps calling."""
    messages: list[Json] = [{"role": "user", "content": task}]
    offered = [_offer(name, about, names) for name, (about, names, _) in tools.items()]
    for _ in range(MOST_STEPS):
        reply = chat(messages, tools=offered, **fields)
        if not (calls := calls_in(reply)):
            return reply["content"] or ""
        messages.append(reply)
        for call in calls:
            try:
                result = tools[call.name][2](**call.arguments)
            except (KeyError, TypeError) as error:
                result = f"Error: {error!r}"
            content = result if isinstance(result, str) else json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
    return ""


def _offer(name: str, description: str, arguments: tuple[str, ...]) -> Json:
    properties = {argument: {"type": "string"} for argument in arguments}
    parameters = {"type": "object", "properties": properties, "required": list(arguments)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}
