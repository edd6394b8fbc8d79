"""Where the reasoning goes in a chat completion."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from gateway.chat.errors import bad_request
from gateway.chat.events import Event, Logprobs, Reasoning, Text
from gateway.chat.request import REASONING_FORMATS, ChatRequest, Json


def reasoning_place(body: Json, request: ChatRequest) -> str:
    options = body.get("reasoning")
    if body.get("include_reasoning") is False or (
        isinstance(options, dict) and options.get("exclude")
    ):
        return "hidden"
    if place := REASONING_FORMATS.get(str(request.fields.get("reasoning_format", "auto"))):
        return place
    raise bad_request(
        f"`reasoning_format` must be one of {', '.join(REASONING_FORMATS)}.", "reasoning_format"
    )


async def without_reasoning_events(
    batches: AsyncGenerator[list[Event], None], inline: bool
) -> AsyncGenerator[list[Event], None]:
    """Reasoning becomes text between think tags, or goes."""
    thinking = False
    async with aclosing(batches):
        async for batch in batches:
            events: list[Event] = []
            for event in batch:
                is_thought = isinstance(event, Reasoning)
                if inline and is_thought != thinking and not isinstance(event, Logprobs):
                    events.append(Text("<think>\n" if is_thought else "\n</think>\n\n"))
                    thinking = is_thought
                if not isinstance(event, Reasoning):
                    events.append(event)
                elif inline:
                    events.append(Text(event.text))
            yield events
