"""Recent requests, in memory: always their figures, and their text while capture is on."""

from collections import OrderedDict
from typing import NotRequired, cast

from gateway.chat.capture import Capture
from gateway.chat.trace import Trace
from gateway.observe.log import Summary, summary

MAX_REQUESTS = 200
MAX_TEXT_BYTES = 16 << 20


class Figures(Summary):
    key: str
    tokens_per_second: float | None


class Inspected(Figures):
    text: NotRequired[dict[str, str]]
    forwarded: NotRequired[bool]


class Inspector:
    """Owns the latest requests' figures and texts, and keeps each within its limit."""

    def __init__(self, capturing: bool) -> None:
        self.capturing = capturing
        self._figures: OrderedDict[str, Figures] = OrderedDict()
        self._texts: OrderedDict[str, Capture] = OrderedDict()
        self._bytes = 0

    def switch(self, on: bool) -> None:
        """Off also forgets the text that is held."""
        self.capturing = on
        if not on:
            self._texts.clear()
            self._bytes = 0

    def record(self, trace: Trace, key_name: str) -> None:
        speed = trace.finishes[-1].timings.get("predicted_per_second") if trace.finishes else None
        self._figures[trace.id] = {**summary(trace), "key": key_name, "tokens_per_second": speed}
        if trace.capture and self.capturing:
            self._texts[trace.id] = trace.capture
            self._bytes += _size(trace.capture)
        if len(self._figures) > MAX_REQUESTS:
            self._forget_text(self._figures.popitem(last=False)[0])
        while self._bytes > MAX_TEXT_BYTES:
            self._forget_text(next(iter(self._texts)))

    def _forget_text(self, request_id: str) -> None:
        if capture := self._texts.pop(request_id, None):
            self._bytes -= _size(capture)

    def recent(self) -> list[Figures]:
        """Newest first."""
        return list(reversed(self._figures.values()))

    def find(self, request_id: str) -> Inspected | None:
        figures, capture = self._figures.get(request_id), self._texts.get(request_id)
        if figures is None:
            return None
        if capture is None:
            return cast("Inspected", figures)  # It adds only optional keys.
        text = {name: str(clip) for name, clip in capture.clips.items()}
        return {**figures, "text": text, "forwarded": capture.forwarded}


def _size(capture: Capture) -> int:
    return sum(map(len, capture.clips.values()))
