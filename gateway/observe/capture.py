"""The text of one request, for the inspector. It exists only while capture is on."""

from collections.abc import Iterator
from typing import Any

import msgspec

from gateway.chat.events import CallArguments, CallStart, ClientEvent, Finish, Reasoning, Text

END_BYTES = 64 << 10


class Clip:
    """Text that keeps its start and its end, where a prompt or a reply usually goes wrong."""

    def __init__(self) -> None:
        self._head, self._tail, self._total = bytearray(), bytearray(), 0

    def __len__(self) -> int:
        return len(self._head) + len(self._tail)

    def add(self, text: str | bytes) -> None:
        data = text.encode(errors="replace") if isinstance(text, str) else text
        room = END_BYTES - len(self._head)
        self._total += len(data)
        self._head += data[:room]
        self._tail += data[max(room, len(data) - END_BYTES) :]
        del self._tail[:-END_BYTES]

    def __str__(self) -> str:
        cut = self._total - len(self)
        mark = f"\n[… {cut:,} bytes cut …]\n".encode() if cut else b""
        return (self._head + mark + self._tail).decode(errors="replace")


class Capture:
    def __init__(self) -> None:
        self.sent, self.prompt, self.said, self.delivered = Clip(), Clip(), Clip(), Clip()
        self.forwarded = False
        """The worker rendered and parsed: `prompt` is its request, and `said` its reading."""
        self.whole_prompt = ""
        """A clip has only its ends, and a later prompt may differ from this one anywhere."""
        self._last: type | None = None
        self._opening: list[ClientEvent] | None = None
        self._hides_reasoning = False

    @property
    def clips(self) -> dict[str, Clip]:
        return {
            "sent": self.sent,
            "prompt": self.prompt,
            "said": self.said,
            "delivered": self.delivered,
        }

    def set_prompt(self, prompt: str | bytes, forwarded: bool) -> None:
        """A fallback's prompt replaces that of the model that failed."""
        self.prompt, self.forwarded = Clip(), forwarded
        self.prompt.add(prompt)

    def begin_step(self) -> None:
        if self.said:
            self.said.add("\n[… the gateway asks again …]\n")

    def add_said(self, payloads: list[bytes]) -> None:
        """Read apart from the dialect, so that a fault in its parser cannot hide here too."""
        for payload in payloads:
            try:
                chunk = msgspec.json.decode(payload)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                self.said.add(payload)
            else:
                self.said.add("".join(map(_as_text, _spoken(chunk))))

    def hide_reasoning(self) -> None:
        """An API learns this from `Begin`, when the events that come with it are already here."""
        self._hides_reasoning = True
        self.delivered, self._last = Clip(), None
        self.deliver(self._opening or [])

    def deliver(self, events: list[ClientEvent]) -> None:
        if self._opening is None:
            self._opening = events
        for event in events:
            if isinstance(event, Reasoning) and self._hides_reasoning:
                continue
            if isinstance(event, Reasoning | Text) and type(event) is not self._last:
                self._label("reasoning" if isinstance(event, Reasoning) else "answer")
            if isinstance(event, CallStart):
                self._label(f"call {event.name}")
            if isinstance(event, Reasoning | Text | CallArguments):
                self.delivered.add(event.text)
            if isinstance(event, Reasoning | Text | CallStart | Finish):
                self._last = type(event)

    def _label(self, name: str) -> None:
        self.delivered.add(f"\n\n[{name}]\n" if self.delivered else f"[{name}]\n")


def _spoken(chunk: object) -> Iterator[object]:
    """Whatever stands where a worker puts the model's words. Servers differ, so none is assumed."""
    yield _fields(chunk).get("content")
    for choice in _objects(_fields(chunk).get("choices")):
        delta = _fields(choice.get("delta") or choice.get("message"))
        yield delta.get("reasoning_content") or delta.get("reasoning")
        yield delta.get("content")
        for call in _objects(delta.get("tool_calls")):
            function = _fields(call.get("function"))
            yield function.get("name")
            yield function.get("arguments")


def _fields(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _objects(value: object) -> list[dict[str, Any]]:
    return [_fields(item) for item in value] if isinstance(value, list) else []


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return msgspec.json.encode(value).decode()
