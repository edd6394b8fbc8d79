"""A Responses body as a ChatRequest."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.apis.fields import convert
from gateway.apis.responses.tools import Tool, Toolbox
from gateway.apis.thinking import read_thinking
from gateway.apis.unsupported import left_out, refusal
from gateway.chat.errors import bad_request
from gateway.chat.request import ChatRequest, Json
from gateway.chat.trace import Trace

SAMPLING = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "presence_penalty",
    "frequency_penalty",
)
HOSTED_FIELDS = ("background", "conversation", "prompt")


class Part(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None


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


class Format(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    schema: Json | bool | None = None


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
    chat_template_kwargs: Json | None = None
    store: bool | None = None
    stream: bool | None = None

    @property
    def items(self) -> list[Json]:
        return (
            [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input
        )


def decode(raw: Json, body: Body, items: list[Json], toolbox: Toolbox, trace: Trace) -> ChatRequest:
    """`items` is the whole conversation, with what `previous_response_id` stands for."""
    for name in filter(raw.get, HOSTED_FIELDS):
        raise refusal("field", name, name)
    if raw.get("truncation") == "auto":
        left_out(trace, "field", "truncation")
    messages: list[Json] = (
        [{"role": "system", "content": body.instructions}] if body.instructions else []
    )
    for item in convert(items, list[Item]):
        _add(messages, item, toolbox, trace)
    if not messages:
        raise bad_request("Send the conversation in `input`.", "input")
    wanted = (body.text and body.text.format) or Format()
    if wanted.type == "json_schema" and wanted.schema is None:
        raise bad_request("Put the schema in `text.format.schema`.", "text")
    request = ChatRequest(
        model=body.model or "",
        messages=messages,
        tools=toolbox.functions,
        parallel_tool_calls=body.parallel_tool_calls,
        schema={"text": None, "json_object": {"type": "object"}, "json_schema": wanted.schema}[
            wanted.type
        ],
        thinking=read_thinking(raw),
        template_kwargs=body.chat_template_kwargs or {},
        max_tokens=body.max_output_tokens,
        stream=bool(body.stream),
        fields={name: raw[name] for name in SAMPLING if raw.get(name) is not None},
    )
    _choose_tools(request, body, toolbox)
    return request


def _choose_tools(request: ChatRequest, body: Body, toolbox: Toolbox) -> None:
    choice = body.tool_choice or "auto"
    if isinstance(choice, Choice):
        several = choice.type == "allowed_tools"
        named = [
            each
            for each in (choice.tools if several else [choice])
            if each.type in ("function", "custom")
        ]
        if not named and not several:
            raise refusal("tool", choice.type, "tool_choice")
        request.allowed_tools = tuple(
            toolbox.function_name(each.name, each.namespace) for each in named
        )
        choice = (choice.mode if named else "none") if several else "required"
    request.tool_choice = choice
    if choice == "required" and not request.callable_tools:
        if body.tools and not request.tools:
            raise refusal("tool", body.tools[0].type, "tool_choice")
        raise bad_request("`tool_choice` requires a tool that is not in `tools`.", "tool_choice")


def _add(messages: list[Json], item: Item, toolbox: Toolbox, trace: Trace) -> None:
    """The reasoning, text and calls of one turn are separate items, and become one message."""
    if item.type == "message" and item.role != "assistant":
        messages.append({"role": item.role, "content": _parts(item.content)})
    elif item.type == "message":
        _turn(messages)["content"] += _parts(item.content)
    elif item.type == "reasoning":
        thoughts = [part["text"] for part in _parts(item.content or item.summary) if "text" in part]
        turn = _turn(messages)
        turn["reasoning_content"] = "\n".join(filter(None, [turn["reasoning_content"], *thoughts]))
    elif item.type in ("function_call", "custom_tool_call"):
        arguments = item.arguments if item.type == "function_call" else {"input": item.input}
        function = {
            "name": toolbox.function_name(item.name or "", item.namespace),
            "arguments": arguments,
        }
        _turn(messages)["tool_calls"].append({"id": item.call_id, "function": function})
    elif item.type in ("function_call_output", "custom_tool_call_output"):
        output = (
            item.output if isinstance(item.output, str) else convert(item.output or [], list[Part])
        )
        messages.append({"role": "tool", "tool_call_id": item.call_id, "content": _parts(output)})
    elif item.type in ("item_reference", "compaction"):
        raise refusal("input item", item.type, "input")
    else:
        left_out(trace, "input item", item.type)


def _turn(messages: list[Json]) -> Json:
    if not messages or messages[-1]["role"] != "assistant":
        messages.append(
            {"role": "assistant", "content": [], "reasoning_content": "", "tool_calls": []}
        )
    return messages[-1]


def _parts(content: str | list[Part] | None) -> list[Json]:
    parts: list[Json] = []
    for part in [Part("text", content)] if isinstance(content, str) else content or ():
        if part.image_url:
            parts.append({"type": "image_url", "image_url": {"url": part.image_url}})
        elif part.text is None and part.refusal is None:
            raise refusal("content part", part.type, "input")
        else:
            parts.append({"type": "text", "text": part.text or part.refusal or ""})
    return parts
