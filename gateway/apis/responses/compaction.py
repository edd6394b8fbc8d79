"""Compaction: the model sums up a conversation, and one item then stands for that conversation."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

from msgspec import structs

from gateway.apis.opaque import unpack
from gateway.chat import messages as typed
from gateway.chat.errors import NO_RETRY, GatewayError
from gateway.chat.events import Begin, ClientEvent, Finish, Reply, Text, fold, total_usage
from gateway.chat.request import ChatRequest, Json, Thinking
from gateway.observe.trace import Trace

Batches = AsyncGenerator[list[ClientEvent], None]
TRIGGER = "compaction_trigger"
INSTRUCTION = (
    "Stop working on the task, and call no tool. This conversation is about to be replaced by a "
    "summary, which you write now. Say what the user asked for and the rules they set, what has "
    "been done and found, and what is left to do. Keep the exact names, paths, commands and "
    "numbers that the rest of the work needs. Reply with the summary alone."
)
INTRODUCTION = "The conversation so far was replaced by this summary. Continue from it.\n\n"
GAP = "\n[Left out here, since the conversation is too long to summarize whole.]\n"
SHORTEST_TEXT = 1000
KEPT_TYPES = ("additional_tools", "configuration_update", "agent_message")
KEPT_ROLES = ("user", "system", "developer")


def summary_message(content: str | None) -> typed.Message:
    if summary := unpack("summary", content):
        return typed.User(INTRODUCTION + summary)
    message = (
        "This `compaction` item is damaged, or was encrypted by another provider. "
        "Send the conversation that it stands for, or start a new one."
    )
    raise GatewayError(400, message, code="unsupported", param="input")


def kept_items(items: list[Json]) -> list[Json]:
    """What outlasts a compaction word for word: all that the model was told, but tool results."""
    return [
        item for item in items if item.get("type") in KEPT_TYPES or item.get("role") in KEPT_ROLES
    ]


def without_compacted(items: list[Json]) -> list[Json]:
    """A stored conversation still holds what came before its trigger and its summary."""
    for index in reversed(range(len(items) - 1)):
        if (items[index].get("type"), items[index + 1].get("type")) == (TRIGGER, "compaction"):
            return [*kept_items(items[:index]), *items[index + 1 :]]
    return items


def summary_request(request: ChatRequest) -> ChatRequest:
    """The tools stay and the instruction comes last, so that the prompt cache still applies."""
    # A user's message would end the running task, and some templates then drop its thoughts.
    is_in_task = isinstance(request.messages[-1], typed.ToolResult)
    instruction = typed.System(INSTRUCTION) if is_in_task else typed.User(INSTRUCTION)
    return replace(
        request,
        messages=[*request.messages, instruction],
        tool_choice="none",
        allowed_tools=(),
        schema=None,
        stream=False,
        fields={name: value for name, value in request.fields.items() if name != "grammar"},
    )


async def summarize(
    chat: Callable[[ChatRequest], Batches], request: ChatRequest, trace: Trace
) -> Batches:
    """Yields a whole summary as one `Text`, or raises, so that the client keeps its history."""
    whole = summary_request(request)
    request, begin, reply = await _made_to_fit(chat, whole)
    if request is not whole:
        trace.repairs.append("summary_shortened")
    finishes = [reply.finish]
    if reply.reasoning and not _is_summary(reply):
        # The context is nearly full at a compaction, and the thought may have used up the rest.
        begin, reply = await _whole(chat(replace(request, thinking=Thinking(enabled=False))))
        finishes.append(reply.finish)
    if not _is_summary(reply):
        raise _no_summary(reply.finish)
    yield [begin, Text(reply.text.strip()), Finish("stop", total_usage(finishes))]


async def _made_to_fit(
    chat: Callable[[ChatRequest], Batches], whole: ChatRequest
) -> tuple[ChatRequest, Begin, Reply]:
    """Codex compacts after an overflow too. The longest texts then lose their middle."""
    request, limit = whole, max(len(text) for each in whole.messages for text in _texts(each))
    while True:
        try:
            return request, *await _whole(chat(request))
        except GatewayError as error:
            limit //= 2
            if error.code != "context_length_exceeded" or limit < SHORTEST_TEXT:
                raise
        request = replace(whole, messages=[_shortened(each, limit) for each in whole.messages])


def _texts(message: typed.Message) -> list[str]:
    if isinstance(message.content, str):
        return [message.content]
    return ["", *(part.text for part in message.content if isinstance(part, typed.TextPart))]


def _shortened(message: typed.Message, limit: int) -> typed.Message:
    def cut(text: str) -> str:
        return text if len(text) <= limit else text[: limit // 2] + GAP + text[-limit // 2 :]

    if isinstance(message, typed.System):
        return message
    if isinstance(message.content, str):
        return structs.replace(message, content=cut(message.content))
    parts = [
        typed.TextPart(cut(part.text)) if isinstance(part, typed.TextPart) else part
        for part in message.content
    ]
    return structs.replace(message, content=parts)


async def _whole(batches: Batches) -> tuple[Begin, Reply]:
    async with aclosing(batches):
        begin, *events = [event async for batch in batches for event in batch]
    assert isinstance(begin, Begin)
    return begin, fold(events)[0]


def _is_summary(reply: Reply) -> bool:
    return reply.finish.reason == "stop" and bool(reply.text.strip())


def _no_summary(finish: Finish) -> GatewayError:
    start = "The conversation was not compacted, because"
    if finish.context_full:
        message = (
            f"{start} its summary went over the model's maximum context length. "
            "Shorten the conversation, or give the model a larger `ctx-size`."
        )
        return GatewayError(400, message, code="context_length_exceeded", param="input")
    if finish.reason == "length":
        message = f"{start} its summary was cut off. Raise `max_output_tokens`, or the preset's."
        return GatewayError(502, message, code="compaction_failed", headers=NO_RETRY)
    message = f"{start} the model wrote no summary. Try again."
    return GatewayError(502, message, code="compaction_failed")
