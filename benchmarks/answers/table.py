"""The table of right answers, with a row for each set of questions and a cell for each server."""

import json
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

from benchmarks.answers import tasks
from benchmarks.answers.leaderboard import call_questions, extraction_questions
from benchmarks.answers.models import GRANITE, NAME, SMOLLM2, SMOLLM3, Model, serving
from benchmarks.answers.question import Json, Question, attempt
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


def _mixed_calls(first: int) -> Iterable[Question]:
    """Forty questions, from all categories."""
    steps = dict.fromkeys(CATEGORIES, 40) | {"simple_python": 35}
    return chain.from_iterable(call_questions(name, first, steps[name]) for name in steps)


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
        "smollm3-calls", SMOLLM3, "All kinds of call, with thinking off", _mixed_calls, NO_THINKING
    ),
    Row(
        "smollm2-calls",
        SMOLLM2,
        "All kinds of call, with a template that has no tools",
        lambda first: list(_mixed_calls(first))[::2],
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
