"""The table of right answers, with a row for each set of questions and a cell for each server."""

import json
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path

from benchmarks.answers import tasks
from benchmarks.answers.leaderboard import call_questions, extraction_questions
from benchmarks.answers.models import GRANITE, NAME, SMOLLM2, SMOLLM3, Model, serving
from benchmarks.answers.question import Json, Question, attempt
from benchmarks.answers.records import record_questions
from benchmarks.answers.typed import described_questions, typed_questions
from benchmarks.report import line
from benchmarks.results import OLLAMA, OURS, ROUTER

PEERS = (ROUTER, OLLAMA, OURS)
COLUMNS = ["Row", "Model", "Questions", "Asked", *PEERS]
TABLE = re.compile(r"(?<=<!-- answers -->\n).*?(?=<!-- end of answers -->)", re.DOTALL)
CHANGES = re.compile(r"^llama_gateway_((?:repairs|recoveries)_total.*)", re.MULTILINE)
CATEGORIES = {
    "simple_python": "One call",
    "multiple": "One call, to one of several tools",
    "parallel": "Several calls",
    "parallel_multiple": "Several calls, to several tools",
    "live_simple": "One call, from real users",
    "irrelevance": "No call, since no tool fits",
}
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


@dataclass(frozen=True)
class Row:
    name: str
    model: Model
    about: str
    questions: Callable[[int], Iterable[Question]]
    """Takes the index of the first question of each category."""
    fields: Json = field(default_factory=dict)


def _mixed_calls(first: int, every: int) -> Iterable[Question]:
    """An even sample of all the questions that need a call."""
    categories = (name for name in CATEGORIES if name != "irrelevance")
    questions = chain.from_iterable(call_questions(name, 0, 1) for name in categories)
    return islice(questions, first, None, every)


def _extraction(first: int) -> Iterable[Question]:
    categories = ("simple_python", "live_simple")
    return chain.from_iterable(extraction_questions(name, first, 10) for name in categories)


ROWS = [
    *(
        Row(
            f"granite-{name.replace('_', '-')}",
            GRANITE,
            about,
            partial(call_questions, name, every=20),
        )
        for name, about in CATEGORIES.items()
    ),
    Row("granite-extraction", GRANITE, "Extraction with `response_format`", _extraction),
    Row(
        "granite-answers",
        GRANITE,
        "Facts and labels with `response_format`",
        lambda _: typed_questions(),
    ),
    Row(
        "granite-described",
        GRANITE,
        "The same, with descriptions and an optional field",
        lambda _: described_questions(),
    ),
    Row(
        "granite-records",
        GRANITE,
        "Records and an application's own labels, with `response_format`",
        lambda _: record_questions(),
    ),
    Row(
        "granite-markers",
        GRANITE,
        "Read, copy or edit a text that holds markers",
        lambda _: tasks.marker_tasks("<|start_of_role|>", "<|end_of_text|>"),
    ),
    Row(
        "granite-typed",
        GRANITE,
        "A call, then a typed answer",
        lambda _: tasks.typed_answer_tasks(),
    ),
    Row("granite-chain", GRANITE, "Two calls in a chain", lambda _: tasks.chain_tasks()),
    Row(
        "smollm3-calls",
        SMOLLM3,
        "All kinds of call, with thinking off",
        partial(_mixed_calls, every=32),
        NO_THINKING,
    ),
    Row(
        "smollm3-irrelevance",
        SMOLLM3,
        CATEGORIES["irrelevance"],
        partial(call_questions, "irrelevance", every=40),
        NO_THINKING,
    ),
    Row(
        "smollm2-calls",
        SMOLLM2,
        "All kinds of call, with a template that has no tools",
        partial(_mixed_calls, every=64),
    ),
]


@dataclass(frozen=True)
class Run:
    """How the questions are asked. Only a run with the defaults belongs in the docs."""

    first: int = 0
    keys: Sequence[str] = ()
    replies: Path | None = None

    def score(self, row: Row, peer: str) -> dict[str, str]:
        """The row's cells that this run fills."""
        questions, right = list(row.questions(self.first)), 0
        with (
            tempfile.TemporaryDirectory() as folder,
            serving(peer, row.model.file(), Path(folder), self.keys) as server,
        ):
            for question in questions:
                result = attempt(question, server.http, {"model": NAME} | row.fields)
                right += result.is_right
                if self.replies:
                    with self.replies.open("a") as file:
                        record = {"row": row.name, "server": peer} | asdict(result)
                        print(json.dumps(record), file=file)
            if peer == OURS:
                print(*CHANGES.findall(server.http.get("/metrics").text), sep="\n")
        cells = {"Row": f"`{row.name}`", "Model": row.model.name, "Questions": row.about}
        return cells | {"Asked": str(len(questions)), peer: str(right)}


def update(page: Path, cells: dict[str, str]) -> None:
    """Put these cells in the page's table, and keep all others."""
    text = page.read_text()
    lines = re.findall(r"^\| (`.*) \|$", TABLE.findall(text)[0], re.MULTILINE)
    rows = (dict(zip(COLUMNS, map(str.strip, each.split("|")), strict=True)) for each in lines)
    known = {row["Row"]: row for row in rows}
    known[cells["Row"]] = known.get(cells["Row"], {}) | cells
    ordered = filter(None, (known.get(f"`{row.name}`") for row in ROWS))
    body = [line([row.get(column, "") for column in COLUMNS]) for row in ordered]
    table = "\n".join([line(COLUMNS), "|---" * len(COLUMNS) + "|", *body, ""])
    page.write_text(TABLE.sub(lambda _: table, text))
