"""Where the reasoning goes in a chat completion."""

from contextlib import aclosing
from dataclasses import replace

from gateway.chat.errors import bad_request
from gateway.chat.events import Begin, ClientEvent, Logprobs, Reasoning, Text
from gateway.chat.request import REASONING_FORMATS, Json
from gateway.observe.capture import Capture
from gateway.turn.answer import Batches


async def with_reasoning_placed(batches: Batches, body: Json, capture: Capture | None) -> Batches:
    """Apply `reasoning_format`: keep the reasoning, put it in the text between tags, or drop it.

    The encoder learns from `Begin.reasoning_format` under which key to send what is kept.
    """
    async with aclosing(batches):
        asked = _asked_place(body)
        place, thinking = "", False
        async for batch in batches:
            if batch and isinstance(begin := batch[0], Begin):
                place = asked or REASONING_FORMATS[begin.reasoning_format]
                batch[0] = replace(begin, reasoning_format=place)
                if capture and place == "hidden":
                    capture.hide_reasoning()
            if place == "hidden":
                batch = [event for event in batch if not isinstance(event, Reasoning)]
            elif place == "inline":
                batch, thinking = _inlined(batch, thinking)
            yield batch


def _asked_place(body: Json) -> str | None:
    options = body.get("reasoning")
    excluded = isinstance(options, dict) and options.get("exclude")
    if excluded or body.get("include_reasoning") is False:
        return "hidden"
    if (name := body.get("reasoning_format")) is None:
        return None
    if place := REASONING_FORMATS.get(str(name)):
        return place
    message = f"`reasoning_format` must be one of {', '.join(REASONING_FORMATS)}."
    raise bad_request(message, "reasoning_format")


def _inlined(batch: list[ClientEvent], thinking: bool) -> tuple[list[ClientEvent], bool]:
    events: list[ClientEvent] = []
    for event in batch:
        is_thought = isinstance(event, Reasoning)
        if is_thought != thinking and not isinstance(event, Logprobs):
            events.append(Text("<think>\n" if is_thought else "\n</think>\n\n"))
            thinking = is_thought
        events.append(Text(event.text) if isinstance(event, Reasoning) else event)
    return events, thinking
