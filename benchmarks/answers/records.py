"""Uses of `response_format` with a bare schema, whose names and choices are the application's own.

The schemas have no descriptions. The questions are model-written and model-labelled.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks.answers.question import Json, Question
from benchmarks.answers.typed import TEXT, WHOLE, Case, asked

YES_OR_NO = {"type": "boolean"}


def _one_of(*choices: str) -> Json:
    return {"type": "string", "enum": list(choices)}


TICKET = {"team": _one_of("billing", "shipping", "technical")}
ARTICLE = {"topic": _one_of("sports", "politics", "science", "food")}
COMMAND = {"device": _one_of("light", "heater", "door"), "action": _one_of("on", "off", "lock")}
TRIP = {"origin": TEXT, "destination": TEXT, "passengers": WHOLE}
ORDER = {"quantity": WHOLE, "item": TEXT, "gift_wrap": YES_OR_NO}
BOOK = {"title": TEXT, "author": TEXT, "year": WHOLE}

KINDS: tuple[tuple[Json, dict[str, tuple[str | int, ...]]], ...] = (
    (
        TICKET,
        {
            "I was charged twice this month.": ("billing",),
            "My parcel has not arrived.": ("shipping",),
            "The app crashes when I log in.": ("technical",),
            "The courier left the box at the wrong house.": ("shipping",),
        },
    ),
    (
        ARTICLE,
        {
            "Classify: The striker scored twice in the final.": ("sports",),
            "Classify: Parliament passed the budget by six votes.": ("politics",),
            "Classify: A telescope found water on a distant planet.": ("science",),
            "Classify: Fry the onions until they are golden.": ("food",),
        },
    ),
    (
        COMMAND,
        {
            "Switch the lamp off.": ("light", "off"),
            "I am cold, start the heating.": ("heater", "on"),
            "Secure the front entrance.": ("door", "lock"),
            "Turn on the light.": ("light", "on"),
        },
    ),
    (
        TRIP,
        {
            "Two seats from Rome to Oslo, please.": ("Rome", "Oslo", 2),
            "I must get to Cairo. I am in Lyon, and travel alone.": ("Lyon", "Cairo", 1),
            "The four of us leave Porto for Dublin.": ("Porto", "Dublin", 4),
            "Book Lima to Quito for 3 people.": ("Lima", "Quito", 3),
        },
    ),
    (
        ORDER,
        {
            "Send me 3 candles, wrapped as a gift.": (3, "candle", True),
            "A dozen pencils. Do not wrap them.": (12, "pencil", False),
            "One teapot with gift wrap.": (1, "teapot", True),
            "I need 20 envelopes, with no wrapping.": (20, "envelope", False),
        },
    ),
    (
        BOOK,
        {
            "In 1851 Melville published Moby-Dick.": ("Moby", "Melville", 1851),
            "Emma (1815) is by Jane Austen.": ("Emma", "Austen", 1815),
            "I am reading Stoker's Dracula, from 1897.": ("Dracula", "Stoker", 1897),
            "Ulysses came out in 1922, when Joyce was 40.": ("Ulysses", "Joyce", 1922),
        },
    ),
)


def record_questions() -> Iterator[Question]:
    for properties, answers in KINDS:
        for question, values in answers.items():
            case = Case(question, properties, dict(zip(properties, values, strict=True)))
            yield Question(question, partial(asked, case, {"properties": properties}))
