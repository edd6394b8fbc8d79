"""Running and ended requests: their figures, and in memory their text while capture is on."""

import os
from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import NotRequired, TypedDict, cast

from gateway.observe.capture import Capture
from gateway.observe.history.keeper import History
from gateway.observe.records import (
    MAX_REQUESTS,
    MAX_TURNED_AWAY,
    Figures,
    Query,
    Running,
    bare_id,
    figures_of,
    running_of,
)
from gateway.observe.trace import Trace
from gateway.observe.why import explain_ended

MAX_TEXT_BYTES = 16 << 20
BEFORE_THE_PARTING, AFTER_THE_PARTING = 200, 600
TURNED_AWAY = (401, 403, 404, 405)
OF_THE_INSPECTOR = ("/admin/", "/console/", "/favicon.ico")


class Parting(TypedDict):
    before: str
    now: str


class Inspected(Figures):
    why: list[str]
    text: NotRequired[dict[str, str]]
    forwarded: NotRequired[bool]
    parting: NotRequired[Parting]


@dataclass(frozen=True)
class Texts:
    capture: Capture
    parting: Parting | None

    @property
    def size(self) -> int:
        return sum(map(len, self.capture.clips.values())) + len(self.capture.whole_prompt)


class Inspector:
    """Owns the latest requests' figures and texts, and asks the history for earlier ones."""

    def __init__(self, capturing: bool, history: History | None = None) -> None:
        self.capturing = capturing
        self._history = history
        self._open: dict[int, Trace] = {}
        self._figures: OrderedDict[str, Figures] = OrderedDict()
        self._turned_away: deque[str] = deque()
        self._texts: OrderedDict[str, Texts] = OrderedDict()
        self._bytes = 0

    def switch(self, on: bool) -> None:
        """Off also forgets the text that is held."""
        self.capturing = on
        if not on:
            self._texts.clear()
            self._bytes = 0

    def follow(self, trace: Trace) -> None:
        """Show the request as running, until `record` is called for it."""
        self._open[id(trace)] = trace

    def record(self, trace: Trace, key_name: str, repeated_request: str = "") -> None:
        """`repeated_request` is the id of an earlier request whose prompt was processed again."""
        self._open.pop(id(trace), None)
        if not trace.received.is_for_a_model:
            if trace.status not in TURNED_AWAY or trace.received.path.startswith(OF_THE_INSPECTOR):
                return
            self._turned_away.append(trace.id)
            if len(self._turned_away) > MAX_TURNED_AWAY:
                self._figures.pop(self._turned_away.popleft(), None)
        self._figures[trace.id] = figures = figures_of(trace, key_name)
        if self._history:
            self._history.add(figures, turned_away=not trace.received.is_for_a_model)
        if trace.capture and self.capturing:
            self._keep_text(trace.id, trace.capture, self._texts.get(repeated_request))
        if len(self._figures) > MAX_REQUESTS:
            self._forget_text(self._figures.popitem(last=False)[0])
        while self._bytes > MAX_TEXT_BYTES:
            self._forget_text(next(iter(self._texts)))

    def _keep_text(self, request_id: str, capture: Capture, earlier: Texts | None) -> None:
        prompt = capture.whole_prompt
        parting = _parting(earlier.capture.whole_prompt, prompt) if earlier and prompt else None
        if len(prompt) > MAX_TEXT_BYTES // 4:
            capture.whole_prompt = ""
        self._texts[request_id] = texts = Texts(capture, parting)
        self._bytes += texts.size

    def _forget_text(self, request_id: str) -> None:
        if texts := self._texts.pop(request_id, None):
            self._bytes -= texts.size

    def running_traces(self) -> list[Trace]:
        """Newest first."""
        return [trace for trace in reversed(self._open.values()) if trace.cancel]

    def running(self) -> list[Running]:
        return list(map(running_of, self.running_traces()))

    def cancel(self, request_id: str) -> bool:
        """Cancel a request by its id, its answer's id or a unique prefix. False if none matches."""
        wanted = bare_id(request_id)
        found = [t.cancel for t in self._open.values() if t.cancel and t.id.startswith(wanted)]
        if not wanted or len(found) != 1:
            return False
        found[0]()
        return True

    async def search(self, query: Query) -> tuple[list[Figures], str | None]:
        """The ended requests that fit, newest first, and why some may be missing."""
        stored, problem = await self._history.search(query) if self._history else ([], None)
        # A record in memory has the exact message, which the disk may lack.
        found = list(filter(query.fits, reversed(self._figures.values())))
        found += [figures for figures in stored if figures["id"] not in self._figures]
        found.sort(key=lambda figures: figures["time"], reverse=True)
        return found[: query.last], problem

    async def find(self, request_id: str) -> Inspected | None:
        if (figures := self._figures.get(request_id)) is None:
            stored, _ = await self.search(Query(last=1, id=request_id))
            if not stored or stored[0]["id"] != request_id:
                return None
            figures = stored[0]
        found = cast("Inspected", {**figures, "why": explain_ended(figures)})
        if texts := self._texts.get(request_id):
            found["text"] = {name: str(clip) for name, clip in texts.capture.clips.items()}
            found["forwarded"] = texts.capture.forwarded
            if texts.parting:
                found["parting"] = texts.parting
        return found


def _parting(before: str, now: str) -> Parting | None:
    if now.startswith(before):
        return None
    place = len(os.path.commonprefix([before, now]))  # noqa: RUF071
    around = slice(max(place - BEFORE_THE_PARTING, 0), place + AFTER_THE_PARTING)
    return {"before": before[around], "now": now[around]}
