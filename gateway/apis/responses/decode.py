"""A Responses body as a ChatRequest."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from gateway.apis.constraints import CONSTRAINT_FIELDS, constrained, described
from gateway.apis.responses.compaction import summary_message
from gateway.apis.responses.search import searches_in
from gateway.apis.responses.tools import SEARCH, Tool, Toolbox
from gateway.apis.thinking import THINKING_FIELDS, read_thinking
from gateway.chat import messages as typed
from gateway.chat.errors import bad_request
from gateway.chat.request import ChatRequest, Json
from gateway.chat.search import add_search
from gateway.chat.unsupported import not_offered, only_hosted_tool, refusal, refuse_fields
from gateway.observe.left_out import leave_out_unread, left_out
from gateway.observe.trace import Trace
from gateway.web.fields import convert

SAMPLING = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "presence_penalty",
    "frequency_penalty",
)
REFUSED_FIELDS = ("background", "conversation", "prompt", "moderation")
UNREAD_INNER_FIELDS = (
    "text.verbosity",
    "reasoning.mode",
    "reasoning.context",
    "reasoning.experimental",
)
UPDATE = "configuration_update"
LOGPROBS = "message.output_text.logprobs"


class Part(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    filename: str | None = None
    file_data: str | None = None
    encrypted_content: str | None = None


class Item(Struct):
    type: str = "message"
    role: str = "user"
    content: str | list[Part] | None = None
    summary: list[Part] | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    output: Any = None
    execution: str | None = None
    tools: Any = None
    encrypted_content: str | None = None


class Format(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    schema: Json | bool | None = None
    description: str | None = None


class TextOptions(Struct):
    format: Format | None = None


class Choice(Struct):
    type: str
    name: str = ""
    namespace: str | None = None
    mode: Literal["auto", "required"] = "auto"
    tools: "list[Choice]" = []


class Body(Struct):
    model: str | None = None
    input: str | list[Json] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: list[Tool] | None = None
    tool_choice: Literal["auto", "none", "required"] | Choice | None = None
    parallel_tool_calls: bool | None = None
    text: TextOptions | None = None
    max_output_tokens: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    max_tool_calls: Annotated[int, Meta(ge=0)] | None = None
    chat_template_kwargs: Json | None = None
    include: list[str] | None = None
    store: bool | None = None
    stream: bool | None = None

    @property
    def items(self) -> list[Json]:
        return (
            [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input
        )


# `client_metadata` is Codex's own bookkeeping.
READ_FIELDS = {
    *(*Body.__struct_fields__, *SAMPLING, *THINKING_FIELDS, *CONSTRAINT_FIELDS),
    "client_metadata",
}


def decode(raw: Json, body: Body, items: list[Json], toolbox: Toolbox, trace: Trace) -> ChatRequest:
    """`items` is the whole conversation, with what `previous_response_id` stands for."""
    refuse_fields(raw, REFUSED_FIELDS)
    raw = _as_updated(raw, items)
    if raw.get("top_logprobs"):
        raise not_offered("top_logprobs", "Ask /v1/chat/completions for log probabilities.")
    if LOGPROBS in (body.include or ()):
        left_out(trace, "included output", LOGPROBS)
    leave_out_unread(raw, READ_FIELDS, UNREAD_INNER_FIELDS, trace)
    messages: list[typed.Message] = []
    if body.instructions:
        messages.append(typed.System(body.instructions))
    searches = searches_in(items)
    for index, item in enumerate(convert(items, list[Item])):
        if index not in searches:
            _add(messages, item, toolbox, trace)
        elif search := searches[index]:
            add_search(messages, toolbox.web_search_name, search)
    if not messages:
        raise bad_request("Send the conversation in `input`.", "input")
    request = ChatRequest(
        model=body.model or "",
        messages=messages,
        tools=toolbox.functions,
        web_search=toolbox.web_search(body.max_tool_calls),
        parallel_tool_calls=body.parallel_tool_calls,
        schema=_schema(convert(raw.get("text") or {}, TextOptions)),
        thinking=read_thinking(raw),
        template_kwargs=body.chat_template_kwargs or {},
        max_tokens=body.max_output_tokens,
        stream=bool(body.stream),
        fields={name: raw[name] for name in SAMPLING if raw.get(name) is not None},
    )
    _choose_tools(request, body, toolbox)
    return constrained(request, raw)


def _as_updated(raw: Json, items: list[Json]) -> Json:
    """The body, with the settings that items of its conversation have changed."""
    for update in (item for item in items if item.get("type") == UPDATE):
        if update.get("tools"):
            raise not_offered(f"{UPDATE}.tools", "Send the whole list in `tools`.")
        raw = raw | {name: update[name] for name in ("reasoning", "text") if update.get(name)}
    return raw


def _schema(text: TextOptions) -> Json | bool | None:
    wanted = text.format or Format()
    match wanted.type:
        case "text":
            return None
        case "json_object":
            return {"type": "object"}
        case "json_schema":
            if wanted.schema is None:
                raise bad_request("Put the schema in `text.format.schema`.", "text")
            return described(wanted.schema, wanted.description)


def _named_tools(choices: list[Choice], toolbox: Toolbox) -> tuple[str, ...]:
    ours = [choice for choice in choices if choice.type in ("function", "custom")]
    names = [toolbox.function_name(choice.name, choice.namespace) for choice in ours]
    if toolbox.can_search and any(choice.type == SEARCH for choice in choices):
        names.append(toolbox.search_name)
    if toolbox.can_search_web and any(choice.type.startswith("web_search") for choice in choices):
        names.append(toolbox.web_search_name)
    return tuple(names)


def _choose_tools(request: ChatRequest, body: Body, toolbox: Toolbox) -> None:
    choice = body.tool_choice or "auto"
    if isinstance(choice, Choice):
        if choice.type == "allowed_tools":
            request.allowed_tools = _named_tools(choice.tools, toolbox)
            if choice.tools and not request.allowed_tools:
                raise refusal("tool", choice.tools[0].type, "tool_choice")
            choice = choice.mode if request.allowed_tools else "none"
        else:
            request.allowed_tools = _named_tools([choice], toolbox)
            if not request.allowed_tools:
                raise refusal("tool", choice.type, "tool_choice")
            choice = "required"
    request.tool_choice = choice
    if toolbox.hosted and not request.tools and choice != "none":
        raise only_hosted_tool(toolbox.hosted[0], "tools")
    if choice == "required" and not request.callable_tools:
        raise bad_request("`tool_choice` requires a tool that is not in `tools`.", "tool_choice")


def _add(messages: list[typed.Message], item: Item, toolbox: Toolbox, trace: Trace) -> None:
    """The reasoning, text and calls of one turn are separate items, and become one message."""
    match item.type:
        case "message" if item.role != "assistant":
            messages.append(typed.message_from(item.role, _parts(item.content)))
        case "agent_message":
            messages.append(typed.User(_parts(item.content)))
        case "message":
            turn = _open_turn(messages)
            parts = typed.parts_of(turn.content)
            parts += _parts(item.content)
            messages[-1] = replace(turn, content=parts)
        case "reasoning":
            turn = _open_turn(messages)
            parts = _parts(item.content or item.summary)
            thoughts = [part.text for part in parts if isinstance(part, typed.TextPart)]
            reasoning = "\n".join(filter(None, [turn.reasoning, *thoughts]))
            messages[-1] = replace(turn, reasoning=reasoning)
        case "function_call" | "custom_tool_call":
            name = toolbox.function_name(item.name or "", item.namespace)
            arguments = item.arguments if item.type == "function_call" else {"input": item.input}
            _open_turn(messages).calls.append(typed.ToolCall(name, arguments, item.call_id or ""))
        case "function_call_output" | "custom_tool_call_output":
            messages.append(typed.ToolResult(_output(item), call_id=item.call_id or ""))
        case "tool_search_call" if item.execution != "server":
            call = typed.ToolCall(toolbox.search_name, item.arguments, item.call_id or "")
            _open_turn(messages).calls.append(call)
        case "tool_search_output" if item.execution != "server":
            found = _announced(item, toolbox) or "No tools were found."
            messages.append(typed.ToolResult(found, call_id=item.call_id or ""))
        case "additional_tools":
            has_begun = not all(isinstance(message, typed.System) for message in messages)
            if has_begun and (added := _announced(item, toolbox)):
                messages.append(typed.System(added))
        case "configuration_update":
            pass  # It has changed the settings.
        case "compaction":
            messages.append(summary_message(item.encrypted_content))
        case "compaction_trigger":
            pass  # The route acts on it.
        case _:
            left_out(trace, "input item", item.type)


def _open_turn(messages: list[typed.Message]) -> typed.Assistant[typed.Content]:
    """The assistant's message at the end, which is added if there is none."""
    if messages and isinstance(last := messages[-1], typed.Assistant):
        return last
    turn: typed.Assistant[typed.Content] = typed.Assistant([])
    messages.append(turn)
    return turn


def _announced(item: Item, toolbox: Toolbox) -> str:
    return "\n".join(toolbox.announcements(convert(item.tools or [], list[Tool])))


def _output(item: Item) -> typed.Content:
    if isinstance(item.output, str):
        return item.output
    return _parts(convert(item.output or [], list[Part]))


def _parts(content: str | list[Part] | None) -> list[typed.Part]:
    if isinstance(content, str):
        return [typed.TextPart(content)]
    return [_part(part) for part in content or ()]


def _part(part: Part) -> typed.Part:
    if part.image_url:
        return typed.Image(part.image_url)
    if part.type in ("input_file", "input_image"):
        return typed.File(part.filename or "", part.file_data or "")
    if part.type == "input_video":
        return typed.Video()
    if part.encrypted_content is not None:  # Codex puts one agent's plain words to another here.
        return typed.TextPart(part.encrypted_content)
    if part.text is None and part.refusal is None:
        raise refusal("content part", part.type, "input")
    return typed.TextPart(part.text or part.refusal or "")
