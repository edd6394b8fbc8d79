"""An Anthropic Messages body as a ChatRequest."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.apis.thinking import read_thinking
from gateway.apis.unsupported import left_out, refusal
from gateway.chat import messages as typed
from gateway.chat.conversation import without_billing_line
from gateway.chat.errors import bad_request
from gateway.chat.request import ChatRequest, Json, Thinking
from gateway.chat.trace import Trace
from gateway.web.fields import convert

SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed")
HOSTED_FIELDS = ("mcp_servers", "container")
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
    title: str | None = None


class Message(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[Block]


class Tool(Struct):
    name: str = ""
    type: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None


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


def decode(raw: Json, trace: Trace) -> ChatRequest:
    body = convert(raw, Body)
    config, choice = body.output_config or OutputConfig(), body.tool_choice or ToolChoice()
    for name in filter(raw.get, HOSTED_FIELDS):
        left_out(trace, "field", name)
    messages = [each for message in body.messages for each in _messages(message, trace)]
    wanted = config.format or body.output_format
    request = ChatRequest(
        model=body.model,
        messages=[*_system(body), *messages],
        tools=[function for tool in body.tools or () if (function := _tool(tool, trace))],
        tool_choice=TOOL_CHOICES[choice.type],
        allowed_tools=(choice.name,) if choice.type == "tool" else (),
        parallel_tool_calls=not choice.disable_parallel_tool_use,
        schema=wanted.schema if wanted else None,
        thinking=_thinking(raw, config),
        template_kwargs=body.chat_template_kwargs or {},
        max_tokens=body.max_tokens,
        stop=tuple(filter(None, body.stop_sequences)) if body.stop_sequences else None,
        stream=bool(body.stream),
        fields={name: raw[name] for name in SAMPLING if raw.get(name) is not None},
    )
    if request.tool_choice == "required" and not request.callable_tools:
        hosted = [tool.name for tool in body.tools or () if tool.input_schema is None]
        chosen = [name for name in hosted if choice.name in ("", name)]
        if chosen:
            raise refusal("tool", chosen[0], "tool_choice")
        raise bad_request("`tool_choice` requires a tool that is not in `tools`.", "tool_choice")
    return request


def _thinking(raw: Json, config: OutputConfig) -> Thinking:
    """In this API, effort applies to the whole answer, and only `thinking` is a switch."""
    asked = read_thinking({"thinking": raw.get("thinking"), "reasoning_effort": config.effort})
    return replace(asked, effort_yields=True)


def _system(body: Body) -> list[typed.Message]:
    # The billing line would make every prompt new.
    texts = [without_billing_line(block.text) for block in _blocks(body.system)]
    return [typed.System("\n\n".join(filter(None, texts)))] if any(texts) else []


def _blocks(content: Any) -> list[Block]:
    if isinstance(content, str):
        return [Block("text", content)]
    return convert(content or [], list[Block])


def _tool(tool: Tool, trace: Trace) -> typed.Tool | None:
    if tool.input_schema is None and tool.type not in (None, "custom"):
        left_out(trace, "tool", tool.type)
        return None
    if not tool.name:
        raise bad_request("Each tool needs a `name`.", "tools")
    return typed.Tool(tool.name, tool.description or "", tool.input_schema or {}, bool(tool.strict))


def _messages(message: Message, trace: Trace) -> list[typed.Message]:
    """Each tool result is a message of its own, and comes before what else the user says."""
    results: list[typed.Message] = []
    calls, thoughts, parts = [], [], []
    for block in _blocks(message.content):
        match block.type:
            case "tool_result":
                results.append(_result(block, trace))
            case "tool_use":
                calls.append(typed.ToolCall(block.name, block.input, block.id))
            case "thinking":
                thoughts.append(block.thinking)
            case _:
                parts += _parts(block, trace)
    if results and not parts and not calls:
        return results
    own = typed.message_from(message.role, parts, reasoning="\n".join(thoughts), calls=calls)
    return [*results, own]


def _result(block: Block, trace: Trace) -> typed.Message:
    parts = [part for inner in _blocks(block.content) for part in _parts(inner, trace)]
    if block.is_error:
        parts.insert(0, typed.TextPart("Error:"))
    return typed.ToolResult(parts, call_id=block.tool_use_id)


def _parts(block: Block, trace: Trace) -> list[typed.Part]:
    source = block.source if isinstance(block.source, Source) else Source("none")
    match block.type, source.type:
        case "text" | "tool_reference", _:
            return [typed.TextPart(block.text or block.tool_name)]
        case "image", "base64" | "url":
            return [typed.Image(source.url or f"data:{source.media_type};base64,{source.data}")]
        case ("search_result", _) | ("document", "text" | "content"):
            content = source.data or source.content or block.content
            inner = [*_blocks(block.title), *_blocks(content)]
            return [part for each in inner for part in _parts(each, trace)]
        case "image" | "document" | "container_upload", _:
            inline = f"data:{source.media_type};base64,{source.data}" if source.data else ""
            return [typed.File(block.title or "", inline)]
        case _:
            # Traces of hosted tools and encrypted thoughts, in a history from another provider.
            left_out(trace, "block", block.type)
            return []
