"""A chat in which the gateway runs the model's web searches, and then lets the model go on."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace

import msgspec

from gateway.chat.events import (
    Begin,
    CallArguments,
    CallEnd,
    CallStart,
    ClientEvent,
    Finish,
    Reply,
    SearchEnd,
    SearchStart,
    fold,
    total_usage,
)
from gateway.chat.messages import Assistant, Message, TextPart, parts_of
from gateway.chat.request import ChatRequest
from gateway.chat.search import MOST_USES, Search, SearchOptions, add_search
from gateway.turn.answer import Batches


class Arguments(msgspec.Struct):
    query: str


class Searching:
    """Joins several replies into one answer. No slot is held while a search runs."""

    def __init__(
        self,
        chat: Callable[[ChatRequest], Batches],
        search: Callable[[str], Awaitable[Search]],
        options: SearchOptions,
    ) -> None:
        self._chat, self._search, self._name = chat, search, options.tool_name
        self._uses_left = MOST_USES if options.max_uses is None else options.max_uses
        self._uses_left = min(self._uses_left, MOST_USES)
        self._has_begun = self._is_in_search = False

    async def answer(self, request: ChatRequest) -> Batches:
        finishes: list[Finish] = []
        while True:
            events: list[ClientEvent] = []
            async with aclosing(self._chat(request)) as batches:
                async for batch in batches:
                    events += batch
                    if shown := [event for event in batch if self._is_for_client(event)]:
                        yield shown
            (reply,) = fold(events)
            finishes.append(finish := reply.finish)
            queries = [_query(call.arguments) for call in reply.calls if call.name == self._name]
            waits_for_client = len(queries) < len(reply.calls)
            if not queries or finish.reason in ("length", "content_filter") or self._uses_left < 0:
                break
            messages = [*request.messages]
            _add_reply(messages, reply)
            for query in queries:
                yield [SearchStart(self._name, query=query)]
                search = await self._run(query)
                yield [SearchEnd(search)]
                add_search(messages, self._name, search)
            if waits_for_client:
                break
            request = self._next(replace(request, messages=messages), finish.usage.output)
            if request.max_tokens == 0:
                finish = replace(finish, reason="length")
                break
        if finish.reason == "tool_calls" and not waits_for_client:
            finish = replace(finish, reason="stop")
        yield [replace(finish, usage=total_usage(finishes))]

    def _is_for_client(self, event: ClientEvent) -> bool:
        """The client gets one `Begin` and one `Finish`, and a search only once it runs."""
        if isinstance(event, Begin):
            is_first, self._has_begun = not self._has_begun, True
            return is_first
        if isinstance(event, CallStart):
            self._is_in_search = event.name == self._name
        if isinstance(event, CallStart | CallArguments | CallEnd):
            return not self._is_in_search
        return not isinstance(event, Finish)

    async def _run(self, query: str) -> Search:
        self._uses_left -= 1
        if self._uses_left < 0:
            return Search(query, failure="max_uses_exceeded")
        return await self._search(query)

    def _next(self, request: ChatRequest, tokens_used: int) -> ChatRequest:
        """A search has met `tool_choice`. One that went over the limit takes the tool away."""
        if request.max_tokens is not None:
            request = replace(request, max_tokens=max(request.max_tokens - tokens_used, 0))
        if self._uses_left >= 0:
            return replace(request, tool_choice="auto")
        others = tuple(tool.name for tool in request.callable_tools if tool.name != self._name)
        return replace(request, tool_choice="auto" if others else "none", allowed_tools=others)


def _add_reply(messages: list[Message], reply: Reply) -> None:
    """A reply that continues the assistant's last message becomes a part of that message."""
    last = messages[-1]
    if not isinstance(last, Assistant):
        messages.append(Assistant(reply.text, reasoning=reply.reasoning))
        return
    content = [*parts_of(last.content), TextPart(reply.text)]
    messages[-1] = Assistant(content, last.extra, last.reasoning + reply.reasoning, last.calls)


def _query(arguments: str) -> str:
    try:
        return msgspec.json.decode(arguments, type=Arguments).query
    except msgspec.DecodeError:
        return ""
