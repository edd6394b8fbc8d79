"""One request's tries at another server, and what they prove about that server."""

import json
from collections.abc import Collection, Iterator
from typing import NamedTuple

from backends.errors import WorkerRefused
from backends.workers.connection import Json
from backends.workers.foreign_remedies import OWN_LIMIT, REMEDIES, Remedy

LONGEST_READ = 4000
"""Characters of an error that are searched for a complaint."""
SHORTEST_ECHO = 16
"""A shorter text of the request may be in an error by chance."""


class Lesson(NamedTuple):
    """A remedy that a server was proved to need."""

    remedy: Remedy
    scope: int
    """A digest of the requests that it is known to be needed for."""


def _lesson(remedy: Remedy, body: Json) -> Lesson:
    """A server may refuse a field only with one value, or only beside another such as `tools`."""
    if not remedy.drops:
        return Lesson(remedy, 0)
    return Lesson(remedy, hash((str(body.get(remedy.drops)), frozenset(body))))


class Negotiation:
    """Owns the remedies that one request has tried. Each try differs from the last by one."""

    def __init__(self, body: Json, demands: Collection[Remedy], known: Collection[Lesson]) -> None:
        self._asked = body
        learnt = (each for each in REMEDIES if known and _lesson(each, body) in known)
        self._given = [*demands, *learnt]
        self._tried: list[Remedy] = []
        self._helpful: list[Remedy] = []
        """The remedies whose complaint has not come back. The last may still be on trial."""

    @property
    def body(self) -> Json:
        body = self._asked
        for remedy in (*self._given, *self._helpful):
            body = remedy.applied(body)
        return body

    def has_answer_to(self, refusal: WorkerRefused) -> bool:
        """Whether `body` has been changed as the refusal asks, and is worth sending."""
        if refusal.status not in (400, 413, 422):
            return False
        said = own_words(refusal, self._asked)
        self._helpful = [each for each in self._helpful if not each.complaint.search(said)]
        body = self.body
        for remedy in REMEDIES:
            is_new = remedy not in self._tried and remedy not in self._given
            if is_new and remedy.complaint.search(said) and remedy.applied(body) != body:
                self._tried.append(remedy)
                self._helpful.append(remedy)
                return True
        return False

    def accepted(self) -> list[Lesson]:
        """The server has taken `body`. Returns what that proves, the first time it is called."""
        proved, self._helpful = self._helpful, []
        # Whether a limit fits depends on the prompt, so it says nothing of other requests.
        return [_lesson(each, self._asked) for each in proved if each is not OWN_LIMIT]


def own_words(refusal: WorkerRefused, body: Json) -> str:
    """The error's text, without the conversation, which some servers quote back."""
    said = "\n".join(_texts(refusal.error))
    sent = _texts([body.get(name) for name in ("messages", "prompt", "input", "tools")])
    for text in {text for text in sent if SHORTEST_ECHO <= len(text) <= len(said)}:
        for spelling in (text, json.dumps(text)[1:-1], repr(text)[1:-1]):
            said = said.replace(spelling, "")
    return said[:LONGEST_READ].replace("\n", " ")


def _texts(value: object) -> Iterator[str]:
    """The strings in a JSON value, in order and without its keys."""
    pending = [value]
    while pending:
        match pending.pop():
            case str(text):
                yield text
            case dict(members):
                pending += reversed(members.values())
            case list(items):
                pending += reversed(items)
