"""An OpenAI chat body as a ChatRequest."""

from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.apis.constraints import constrained, described, one_schema
from gateway.apis.custom_tools import as_function
from gateway.apis.openai_chat.messages import read_message
from gateway.apis.thinking import THINKING_FIELDS, read_thinking
from gateway.chat import messages as typed
from gateway.chat.errors import bad_request
from gateway.chat.request import ChatRequest, Json
from gateway.chat.unsupported import not_offered, refusal, refuse_fields
from gateway.web.fields import convert

MAX_CHOICES = 128
REFUSED_FIELDS = ("moderation", "audio")
Name = Annotated[str, Meta(min_length=1)]
Choices = Annotated[int, Meta(ge=1, le=MAX_CHOICES)] | None
TopLogprobs = Annotated[int, Meta(ge=0, le=100)] | None
TokenLimit = Annotated[int, Meta(ge=-1, lt=2**31)] | None


class Part(Struct):
    type: str
    text: str = ""


class CalledFunction(Struct):
    name: str
    arguments: Any = None


class CalledCustomTool(Struct):
    name: str
    input: str | None = None


class ToolCall(Struct):
    function: CalledFunction | None = None
    custom: CalledCustomTool | None = None
    id: str | None = None

    def __post_init__(self) -> None:
        if not (self.function or self.custom):
            raise ValueError("A call needs `function` or `custom`")


class Message(Struct):
    role: Name
    content: str | list[Part | str] | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None


class Function(Struct):
    name: Name
    description: str | None = None
    parameters: Json | None = None
    strict: Any = None


class Grammar(Struct):
    definition: str = ""


class CustomFormat(Struct):
    grammar: Grammar | None = None


class CustomTool(Struct):
    name: Name
    description: str | None = None
    format: CustomFormat | None = None


class Tool(Struct):
    type: Literal["function", "custom"] = "function"
    function: Function | None = None
    custom: CustomTool | None = None

    def __post_init__(self) -> None:
        if getattr(self, self.type) is None:
            raise ValueError(f"A tool of this type needs the field `{self.type}`")

    def decoded(self) -> typed.Tool:
        if self.type == "custom" and (custom := self.custom):
            grammar = custom.format and custom.format.grammar
            return as_function(
                custom.name, custom.description or "", grammar and grammar.definition
            )
        assert self.function
        sent = self.function
        parameters = sent.parameters or {}
        return typed.Tool(sent.name, sent.description or "", parameters, bool(sent.strict))


class NamedSchema(Struct):
    schema: Json | bool | None = None
    description: str | None = None


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None
    schema: Json | bool | None = None


class AllowedTools(Struct):
    tools: list[Tool]
    mode: Literal["auto", "required"] = "auto"


class ToolChoice(Struct):
    type: str = "function"
    function: Function | None = None
    custom: CustomTool | None = None
    allowed_tools: AllowedTools | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


class CommonBody(Struct, kw_only=True):
    """The fields that a chat shares with a plain completion."""

    model: str | None = None
    response_format: ResponseFormat | None = None
    json_schema: Json | bool | None = None
    n_predict: TokenLimit = None
    max_completion_tokens: TokenLimit = None
    max_tokens: TokenLimit = None
    stop: str | list[str] | None = None
    n: Choices = None
    n_cmpl: Choices = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    def request(self, raw: Json, read: Collection[str]) -> ChatRequest:
        """A request with no messages yet. The fields that are not in `read` go to the worker."""
        fields = {name: raw[name] for name in raw if name not in read and raw[name] is not None}
        if "repetition_penalty" in fields:  # vLLM's name for it.
            fields.setdefault("repeat_penalty", fields["repetition_penalty"])
        limits = (self.n_predict, self.max_completion_tokens, self.max_tokens)
        return ChatRequest(
            model=self.model or "",
            messages=[],
            schema=one_schema(_schema(self.response_format), self.json_schema),
            max_tokens=next((limit for limit in limits if limit is not None), None),
            stop=stop_strings(self.stop),
            choices=self.n or self.n_cmpl or 1,
            stream=bool(self.stream),
            fields=fields,
        )


class Body(CommonBody):
    """The fields that we read. All others pass through to the worker."""

    messages: Annotated[list[Message], Meta(min_length=1)]
    tools: list[Tool] | None = None
    tool_choice: Literal["auto", "none", "required"] | ToolChoice | None = None
    functions: list[Json] | None = None
    function_call: Literal["auto", "none"] | Json | None = None
    parallel_tool_calls: bool | None = None
    chat_template_kwargs: Json | None = None
    logprobs: bool | None = None
    top_logprobs: TopLogprobs = None
    modalities: list[str] | None = None
    return_progress: bool | None = None


READ_FIELDS = {*Body.__struct_fields__, *THINKING_FIELDS}


def decode(raw: Json) -> ChatRequest:
    refuse_hosted_tools(raw)
    refuse_fields(raw, REFUSED_FIELDS)
    body = convert(raw, Body)
    if set(body.modalities or ()) - {"text"}:
        raise refusal("field", "modalities", "modalities")
    _refuse_legacy_functions(body)
    request = replace(
        body.request(raw, READ_FIELDS),
        messages=[read_message(sent, position) for position, sent in enumerate(raw["messages"])],
        tools=[tool.decoded() for tool in body.tools or ()],
        parallel_tool_calls=body.parallel_tool_calls,
        thinking=read_thinking(raw),
        template_kwargs=body.chat_template_kwargs or {},
    )
    if body.logprobs or (body.top_logprobs and body.logprobs is None):
        request.top_logprobs = body.top_logprobs or 0
    _choose_tools(request, body.tool_choice)
    if raw.get("add_generation_prompt") is False and not _ends_in_prefill(request):
        fix = "It can be false only if the last message is the assistant's, which is continued."
        raise not_offered("add_generation_prompt", fix)
    return constrained(request, raw)


def stop_strings(stop: str | list[str] | None) -> tuple[str, ...] | None:
    """None leaves the preset's stop strings in force. An empty string would match at once."""
    return None if stop is None else tuple(filter(None, [stop] if isinstance(stop, str) else stop))


def refuse_hosted_tools(raw: Json) -> None:
    """Call it before `convert`, whose error would only say that the tool lacks a `function`."""
    for tool in raw["tools"] if isinstance(raw.get("tools"), list) else ():
        if isinstance(tool, dict) and tool.get("type", "function") not in ("function", "custom"):
            raise refusal("tool", tool["type"], "tools")


def _refuse_legacy_functions(body: Body) -> None:
    if body.functions:
        raise not_offered("functions", "Send them in `tools`, and read the reply's `tool_calls`.")
    # With no tools of either kind, "auto" and "none" ask for nothing.
    if isinstance(body.function_call, dict) or (body.function_call == "none" and body.tools):
        raise not_offered("function_call", "Use `tool_choice`.")


def _ends_in_prefill(request: ChatRequest) -> bool:
    last = request.messages[-1]
    return isinstance(last, typed.Assistant) and not last.calls


def _schema(wanted: ResponseFormat | None) -> Json | bool | None:
    if wanted is None or wanted.type == "text":
        return None
    schema = wanted.json_schema.schema if wanted.json_schema else wanted.schema
    if schema is None and wanted.type == "json_schema":
        raise bad_request(
            "Put the schema in `response_format.json_schema.schema`.", "response_format"
        )
    if schema is None:
        return {"type": "object"}
    return described(schema, wanted.json_schema.description if wanted.json_schema else None)


def _choose_tools(
    request: ChatRequest, choice: Literal["auto", "none", "required"] | ToolChoice | None
) -> None:
    if not isinstance(choice, ToolChoice):
        request.tool_choice = choice or "auto"
    elif named := choice.function or choice.custom:
        request.tool_choice, request.allowed_tools = "required", (named.name,)
    elif choice.allowed_tools:
        request.allowed_tools = tuple(tool.decoded().name for tool in choice.allowed_tools.tools)
        request.tool_choice = choice.allowed_tools.mode if request.allowed_tools else "none"
    elif choice.type not in ("function", "allowed_tools", "custom"):
        raise refusal("tool", choice.type, "tool_choice")
    else:
        raise bad_request(
            "`tool_choice` must be auto, none or required, or name a function.", "tool_choice"
        )
    if missing := set(request.allowed_tools) - {tool.name for tool in request.tools}:
        raise bad_request(
            f"`tool_choice` names {min(missing)!r}, which is not in `tools`.", "tool_choice"
        )
    if request.tool_choice == "required" and not request.tools:
        raise bad_request("`tool_choice` requires a call, but there are no `tools`.", "tool_choice")
