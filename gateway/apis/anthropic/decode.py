"""An Anthropic Messages body as a ChatRequest."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.apis.fields import convert
from gateway.apis.thinking import read_thinking
from gateway.apis.unsupported import left_out, refusal
from gateway.chat.errors import bad_request
from gateway.chat.request import ChatRequest, Json
from gateway.chat.trace import Trace

# Claude Code's first line differs from request to request, which would make every prompt new.
BILLING_LINE = re.compile(r"\A\s*x-anthropic-billing-header:[^\n]*\n*")
SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed")
HOSTED_FIELDS = ("mcp_servers", "container")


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
    texts = [BILLING_LINE.sub("", block.text) for block in _blocks(body.system)]
    system = [{"role": "system", "content": "\n\n".join(filter(None, texts))}] if any(texts) else []
    wanted = config.format or body.output_format
    request = ChatRequest(
        model=body.model,
        messages=system + [part for message in body.messages for part in _messages(message, trace)],
        tools=[function for tool in body.tools or () if (function := _tool(tool, trace))],
        tool_choice="required"
        if choice.type in ("any", "tool")
        else "none"
        if choice.type == "none"
        else "auto",
        allowed_tools=(choice.name,) if choice.type == "tool" else (),
        parallel_tool_calls=not choice.disable_parallel_tool_use,
        schema=wanted.schema if wanted else None,
        thinking=read_thinking(
            {"thinking": raw.get("thinking"), "reasoning_effort": config.effort}
        ),
        template_kwargs=body.chat_template_kwargs or {},
        max_tokens=body.max_tokens,
        stop=tuple(filter(None, body.stop_sequences)) if body.stop_sequences else None,
        stream=bool(body.stream),
        fields={name: raw[name] for name in SAMPLING if raw.get(name) is not None},
    )
    if request.tool_choice == "required" and not request.callable_tools:
        if hosted := [
            t.name
            for t in body.tools or ()
            if t.input_schema is None and choice.name in ("", t.name)
        ]:
            raise refusal("tool", hosted[0], "tool_choice")
        raise bad_request("`tool_choice` requires a tool that is not in `tools`.", "tool_choice")
    return request


def _blocks(content: Any) -> list[Block]:
    return (
        [Block("text", content)]
        if isinstance(content, str)
        else convert(content or [], list[Block])
    )


def _tool(tool: Tool, trace: Trace) -> Json | None:
    if tool.input_schema is None and tool.type not in (None, "custom"):
        left_out(trace, "tool", tool.type)
        return None
    if not tool.name:
        raise bad_request("Each tool needs a `name`.", "tools")
    function = {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.input_schema,
        "strict": tool.strict,
    }
    return {"type": "function", "function": function}


def _messages(message: Message, trace: Trace) -> list[Json]:
    """Each tool result is a message of its own, and comes before what else the user says."""
    results, calls, thoughts, parts = [], [], [], []
    for block in _blocks(message.content):
        if block.type == "tool_result":
            content = [part for inner in _blocks(block.content) for part in _parts(inner, trace)]
            failed = [{"type": "text", "text": "Error:"}] if block.is_error else []
            results.append(
                {"role": "tool", "tool_call_id": block.tool_use_id, "content": failed + content}
            )
        elif block.type == "tool_use":
            calls.append(
                {"id": block.id, "function": {"name": block.name, "arguments": block.input}}
            )
        elif block.type == "thinking":
            thoughts.append(block.thinking)
        else:
            parts += _parts(block, trace)
    own = {
        "role": message.role,
        "content": parts,
        "tool_calls": calls,
        "reasoning_content": "\n".join(thoughts),
    }
    return [*results, own] if parts or calls or not results else [*results]


def _parts(block: Block, trace: Trace) -> list[Json]:
    source = block.source if isinstance(block.source, Source) else Source("none")
    if block.type in ("text", "tool_reference"):
        return [{"type": "text", "text": block.text or block.tool_name}]
    if block.type == "image" and source.type in ("base64", "url"):
        return [
            {
                "type": "image_url",
                "image_url": {
                    "url": source.url or f"data:{source.media_type};base64,{source.data}"
                },
            }
        ]
    if block.type == "search_result" or (
        block.type == "document" and source.type in ("text", "content")
    ):
        inner = [*_blocks(block.title), *_blocks(source.data or source.content or block.content)]
        return [part for each in inner for part in _parts(each, trace)]
    if block.type in ("image", "document", "container_upload"):
        raise refusal(
            f"{block.type} source",
            source.media_type if source.type == "base64" else source.type,
            "messages",
        )
    # What is left are the traces of hosted tools and encrypted thoughts, in a history from another provider.
    left_out(trace, "block", block.type)
    return []
