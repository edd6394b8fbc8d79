"""An Anthropic Messages body as a ChatRequest."""

import json
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from gateway.apis.anthropic.search import search_of
from gateway.apis.constraints import CONSTRAINT_FIELDS, constrained
from gateway.apis.thinking import read_thinking
from gateway.chat import messages as typed
from gateway.chat.conversation import without_billing_line
from gateway.chat.errors import bad_request
from gateway.chat.request import ChatRequest, Json, Thinking
from gateway.chat.search import NAME, SearchOptions, add_search
from gateway.chat.unsupported import only_hosted_tool, refusal, refuse_fields
from gateway.observe.left_out import leave_out_unread, left_out
from gateway.observe.trace import Trace
from gateway.web.fields import convert

SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed")
REFUSED_FIELDS = ("moderation", "compaction", "thread.previous_message_id")
TOOL_CHOICES: dict[str, Literal["auto", "none", "required"]] = {
    "auto": "auto",
    "none": "none",
    "any": "required",
    "tool": "required",
}


class Source(Struct):
    type: str
    media_type: str = "image/png"
    data: str = ""
    url: str = ""
    content: Any = None


class Block(Struct):
    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    tool_name: str = ""
    is_error: bool | None = None
    content: Any = None
    source: Source | str | None = None
    tool: "Block | None" = None
    title: str | None = None
    context: str | None = None


class Message(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[Block]
    clear_at: str | None = None
    output_config: Json | None = None


class Tool(Struct):
    name: str = ""
    type: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    input_examples: list[Json] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None
    max_uses: Annotated[int, Meta(ge=0)] | None = None
    allowed_domains: list[str] | None = None
    blocked_domains: list[str] | None = None


class ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class Format(Struct):
    schema: Json


class OutputConfig(Struct):
    effort: str | None = None
    format: Format | None = None


class Body(Struct):
    messages: Annotated[list[Message], Meta(min_length=1)]
    model: str = ""
    system: str | list[Block] | None = None
    max_tokens: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    stop_sequences: list[str] | None = None
    tools: list[Tool] | None = None
    tool_choice: ToolChoice | None = None
    output_config: OutputConfig | None = None
    output_format: Format | None = None
    chat_template_kwargs: Json | None = None
    stream: bool | None = None


class Context(NamedTuple):
    undescribed: dict[str, typed.Tool]
    """The deferred tools that the conversation has not come upon so far."""
    trace: Trace


READ_FIELDS = {*Body.__struct_fields__, *SAMPLING, *CONSTRAINT_FIELDS, "thinking"}


def decode(raw: Json, trace: Trace, can_search_web: bool = False) -> ChatRequest:
    body = convert(raw, Body)
    config, choice = body.output_config or OutputConfig(), body.tool_choice or ToolChoice()
    refuse_fields(raw, REFUSED_FIELDS)
    leave_out_unread(raw, READ_FIELDS, ["output_config.task_budget"], trace)
    if any(each.output_config or each.clear_at == "next_user_message" for each in body.messages):
        left_out(trace, "fields of a message", "clear_at, output_config")
    web_search = _take_web_search(body) if can_search_web else None
    tools = _tools(body, trace) + ([web_search.tool] if web_search else [])
    context = Context({tool.name: tool for tool in tools if tool.is_deferred}, trace)
    messages = _system(body)
    for message in body.messages:
        _add(messages, message, context)
    wanted = config.format or body.output_format
    request = ChatRequest(
        model=body.model,
        messages=messages,
        tools=tools,
        tool_choice=TOOL_CHOICES[choice.type],
        allowed_tools=(choice.name,) if choice.type == "tool" else (),
        web_search=web_search,
        parallel_tool_calls=not choice.disable_parallel_tool_use,
        schema=wanted.schema if wanted else None,
        thinking=_thinking(raw, config),
        template_kwargs=body.chat_template_kwargs or {},
        max_tokens=body.max_tokens,
        stop=tuple(filter(None, body.stop_sequences)) if body.stop_sequences else None,
        stream=bool(body.stream),
        fields={name: raw[name] for name in SAMPLING if raw.get(name) is not None},
    )
    hosted = [tool.name or tool.type for tool in body.tools or () if _is_hosted(tool)]
    hosted += ["mcp_servers"] if raw.get("mcp_servers") else []
    if request.tool_choice == "required" and not request.callable_tools:
        if chosen := [name for name in hosted if choice.name in ("", name)]:
            raise refusal("tool", chosen[0], "tool_choice")
        raise bad_request("`tool_choice` requires a tool that is not in `tools`.", "tool_choice")
    if hosted and not request.tools and request.tool_choice != "none":
        raise only_hosted_tool(hosted[0], "tools")
    return constrained(request, raw)


def _thinking(raw: Json, config: OutputConfig) -> Thinking:
    """In this API, effort applies to the whole answer, and only `thinking` is a switch."""
    thinking = raw.get("thinking")
    if isinstance(thinking, dict) and thinking.get("type") == "between_tools":
        thinking = False  # It means no thinking, apart from short notes between calls.
    asked = read_thinking({"thinking": thinking, "reasoning_effort": config.effort})
    return replace(asked, effort_yields=True)


def _system(body: Body) -> list[typed.Message]:
    # The billing line would make every prompt new.
    texts = [without_billing_line(block.text) for block in _blocks(body.system)]
    return [typed.System("\n\n".join(filter(None, texts)))] if any(texts) else []


def _blocks(content: Any) -> list[Block]:
    if isinstance(content, str):
        return [Block("text", content)]
    return convert(content or [], list[Block])


def _is_hosted(tool: Tool) -> bool:
    """Only Anthropic knows the definition of a tool that has a type and no schema."""
    return tool.input_schema is None and tool.type not in (None, "custom")


def _take_web_search(body: Body) -> SearchOptions | None:
    """Removes the hosted web search from the body's tools, and returns its options."""
    tools = body.tools or []
    for tool in tools:
        if _is_hosted(tool) and (tool.type or "").startswith(NAME):
            body.tools = [other for other in tools if other is not tool]
            name = tool.name or NAME
            if any(other.name == name for other in body.tools):
                raise bad_request(f"Two tools are named {name[:80]!r}. Rename one.", "tools")
            allowed, blocked = tool.allowed_domains or (), tool.blocked_domains or ()
            return SearchOptions(name, tool.max_uses, tuple(allowed), tuple(blocked))
    return None


def _tools(body: Body, trace: Trace) -> list[typed.Tool]:
    """A tool stays deferred only if the client can find it, since we run no hosted tool search."""
    tools, chosen = body.tools or [], body.tool_choice.name if body.tool_choice else ""
    has_hosted_search = any((tool.type or "").startswith("tool_search") for tool in tools)
    functions = (
        _tool(tool, not has_hosted_search and tool.name != chosen, trace) for tool in tools
    )
    return [function for function in functions if function]


def _tool(tool: Tool, may_defer: bool, trace: Trace) -> typed.Tool | None:
    if _is_hosted(tool):
        left_out(trace, "tool", tool.type)
        return None
    if not tool.name:
        raise bad_request("Each tool needs a `name`.", "tools")
    examples = [json.dumps(each, ensure_ascii=False) for each in tool.input_examples or ()]
    lines = [tool.description, *(f"Example input: {example}" for example in examples)]
    description = "\n".join(filter(None, lines))
    is_deferred = may_defer and bool(tool.defer_loading)
    return typed.Tool(
        tool.name, description, tool.input_schema or {}, bool(tool.strict), is_deferred=is_deferred
    )


def _add(messages: list[typed.Message], message: Message, context: Context) -> None:
    """An assistant's message is split at each of our web searches, as the model first saw it."""
    blocks = _blocks(message.content)
    calls = {block.id: block for block in blocks if block.type == "server_tool_use"}
    searches = {
        block.tool_use_id: search
        for block in blocks
        if block.type == "web_search_tool_result" and block.tool_use_id in calls
        if (search := search_of(calls[block.tool_use_id].input, block.content))
    }
    if not searches or message.role != "assistant":
        messages += _messages(message, context)
        return
    pending: list[Block] = []
    for block in blocks:
        if block.type == "web_search_tool_result" and block.tool_use_id in searches:
            before = [each for each in pending if each.type != "tool_use"]
            pending = [each for each in pending if each.type == "tool_use"]
            messages += _messages(Message("assistant", before), context)
            add_search(messages, calls[block.tool_use_id].name, searches[block.tool_use_id])
        elif block.type != "server_tool_use" or block.id not in searches:
            pending.append(block)
    if pending:
        messages += _messages(Message("assistant", pending), context)


def _messages(message: Message, context: Context) -> list[typed.Message]:
    """Each tool result is a message of its own, and comes before what else the user says."""
    results: list[typed.Message] = []
    calls, thoughts, parts = [], [], []
    for block in _blocks(message.content):
        match block.type:
            case "tool_result":
                results.append(_result(block, context))
            case "tool_use":
                calls.append(typed.ToolCall(block.name, block.input, block.id))
            case "thinking":
                thoughts.append(block.thinking)
            case _:
                parts += _parts(block, context)
    if results and not parts and not calls:
        return results
    own = typed.message_from(message.role, parts, reasoning="\n".join(thoughts), calls=calls)
    return [*results, own]


def _result(block: Block, context: Context) -> typed.Message:
    parts = [part for inner in _blocks(block.content) for part in _parts(inner, context)]
    if block.is_error:
        parts.insert(0, typed.TextPart("Error:"))
    return typed.ToolResult(parts, call_id=block.tool_use_id)


def _parts(block: Block, context: Context) -> list[typed.Part]:
    source = block.source if isinstance(block.source, Source) else Source("none")
    match block.type, source.type:
        case "text", _:
            return [typed.TextPart(block.text)]
        case "tool_reference", _:
            name = block.tool_name or block.name
            found = context.undescribed.pop(name, None)
            return [typed.TextPart(found.announcement if found else name)]
        case "tool_addition", _ if block.tool:
            return _parts(block.tool, context)
        case "image", "base64" | "url":
            return [typed.Image(source.url or f"data:{source.media_type};base64,{source.data}")]
        case ("search_result", _) | ("document", "text" | "content"):
            content = source.data or source.content or block.content
            address = block.source if isinstance(block.source, str) else None
            texts = (block.title, address, block.context, content)
            inner = [each for text in texts for each in _blocks(text)]
            return [part for each in inner for part in _parts(each, context)]
        case "compaction", _:  # Its summary is all that is left of the earlier conversation.
            return [typed.TextPart(each.text) for each in _blocks(block.content)]
        case "video", _:
            return [typed.Video()]
        case "image" | "document" | "container_upload", _:
            inline = f"data:{source.media_type};base64,{source.data}" if source.data else ""
            about = [typed.TextPart(block.context)] if block.context else []
            return [*about, typed.File(block.title or "", inline)]
        case _:
            # Traces of hosted tools and encrypted thoughts, in a history from another provider.
            left_out(context.trace, "block", block.type)
            return []
