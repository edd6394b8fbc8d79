"""Everyday uses of `response_format`, in which the answer is not simply copied from the question.

A way of showing the schema that suits extraction could harm these. They are model-written and
model-labelled.
"""

import json
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.answers.question import Chat, Json, Question

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
FEELING = {"type": "string", "enum": ["positive", "negative"]}
LANGUAGE = {"type": "string", "enum": ["English", "French", "German", "Spanish"]}

DESCRIPTIONS = {
    "name": "The name.",
    "age": "The age in years.",
    "answer": "The answer to the question.",
    "city": "The capital city.",
    "author": "The author of the work.",
    "symbol": "The chemical symbol.",
    "result": "The result.",
    "days": "The number of days.",
    "year": "The year.",
    "translation": "The translated text.",
    "text": "The text in the other language.",
    "word": "The opposite word.",
    "corrected": "The word, spelled correctly.",
    "sentiment": "The sentiment of the review.",
    "label": "The sentiment of the text.",
    "language": "The language of the text.",
}
NOTE = {"note": TEXT | {"description": "Anything else that is worth saying."}}


class Case(NamedTuple):
    question: str
    properties: Json
    right: Json
    """A text is right if it holds this one, in any case."""


def _person(sentence: str, name: str, age: int) -> Case:
    return Case(sentence, {"name": TEXT, "age": WHOLE}, {"name": name, "age": age})


def _fact(question: str, key: str, right: str | int) -> Case:
    return Case(question, {key: TEXT if isinstance(right, str) else WHOLE}, {key: right})


def _label(question: str, key: str, schema: Json, right: str) -> Case:
    return Case(question, {key: schema}, {key: right})


CASES = (
    _person("Extract the person: Marie Curie died at the age of 66.", "Curie", 66),
    _person("Mozart was 35 when he died in Vienna.", "Mozart", 35),
    _person("Who is this about? At 30, Amelia Earhart first crossed the Atlantic.", "Earhart", 30),
    _person("Get the data. In 1905 Albert Einstein, then 26, wrote four papers.", "Einstein", 26),
    _fact("What is the capital of France?", "answer", "Paris"),
    _fact("What is the capital of Japan?", "city", "Tokyo"),
    _fact("Which planet is the largest?", "name", "Jupiter"),
    _fact("Who wrote Hamlet?", "author", "Shakespeare"),
    _fact("What is the chemical symbol of gold?", "symbol", "Au"),
    _fact("Which ocean is the largest?", "result", "Pacific"),
    _fact("How many days does a week have?", "days", 7),
    _fact("What is 12 + 30?", "result", 42),
    _fact("How many legs does a spider have?", "answer", 8),
    _fact("In which year did the Second World War end?", "year", 1945),
    _fact("Translate into French: cat", "translation", "chat"),
    _fact("Translate into Spanish: Thank you.", "text", "gracias"),
    _fact("What is the opposite of hot?", "word", "cold"),
    _fact("Correct the spelling: recieve", "corrected", "receive"),
    _label("Review: It broke after a day, and nobody helped.", "sentiment", FEELING, "negative"),
    _label("Review: A lovely room and a kind host.", "sentiment", FEELING, "positive"),
    _label("Classify: I will never eat here again.", "label", FEELING, "negative"),
    _label("Which language is this? Wo ist der Bahnhof?", "language", LANGUAGE, "German"),
    _label("Which language is this? Il pleut ce matin.", "language", LANGUAGE, "French"),
    _label("Which language is this? Tengo dos hermanos.", "language", LANGUAGE, "Spanish"),
)


def typed_questions() -> Iterator[Question]:
    for case in CASES:
        yield Question(case.question, partial(asked, case, {"properties": case.properties}))


def described_questions() -> Iterator[Question]:
    """The same questions, with descriptions and an optional field, as a function's schema has."""
    for case in CASES:
        described = {
            key: schema | {"description": DESCRIPTIONS[key]}
            for key, schema in case.properties.items()
        }
        shape = {
            "description": "The answer to the user's question.",
            "properties": described | NOTE,
        }
        yield Question(f"{case.question} (described)", partial(asked, case, shape))


def asked(case: Case, shape: Json, chat: Chat) -> bool:
    schema = {"type": "object", **shape, "required": list(case.properties)}
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    reply = chat([{"role": "user", "content": case.question}], response_format=wanted)
    answer = json.loads(reply["content"] or "")
    return all(_holds(answer.get(key), right) for key, right in case.right.items())


def _holds(got: object, right: str | int) -> bool:
    return right.lower() in str(got).lower() if isinstance(right, str) else got == right
