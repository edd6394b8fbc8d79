"""Ollama's bodies as ChatRequests."""

from typing import Literal

from msgspec import Struct

from gateway.apis.constraints import CONSTRAINT_FIELDS, constrained
from gateway.apis.ollama.context import IMAGE_NOTE, Said, unpacked
from gateway.apis.ollama.options import Options, sampling_fields
from gateway.apis.openai_chat.decode import CalledFunction, Name, Tool, TopLogprobs, stop_strings
from gateway.apis.thinking import THINKING_FIELDS, read_thinking
from gateway.chat import messages as typed
from gateway.chat.request import ChatRequest, Json
from gateway.chat.unsupported import refuse_fields
from gateway.observe.left_out import leave_out_unread
from gateway.observe.trace import Trace
from gateway.presets.catalog import Catalog


class Named(Struct):
    model: str | None = None
    name: str | None = None

    @property
    def asked(self) -> str:
        return self.model or self.name or ""

    def model_in(self, catalog: Catalog) -> str:
        """To Ollama's clients, a name with no tag and the one with `:latest` are the same."""
        bare = self.asked.removesuffix(":latest")
        return next(
            (name for name in (self.asked, bare, f"{bare}:latest") if catalog.find(name)),
            self.asked,
        )


class ModelBody(Named):
    options: Options | None = None
    keep_alive: float | str | None = None


class ReplyBody(ModelBody):
    format: Literal["", "json"] | Json | None = None
    stream: bool | None = None
    logprobs: bool | None = None
    top_logprobs: TopLogprobs = None


class ToolCall(Struct):
    function: CalledFunction
    id: str | None = None


class Message(Struct):
    role: Name
    content: str | None = None
    thinking: str | None = None
    images: list[str] | None = None
    tool_calls: list[ToolCall] | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None


class ChatBody(ReplyBody):
    messages: list[Message] | None = None
    tools: list[Tool] | None = None


class GenerateBody(ReplyBody):
    prompt: str | None = None
    suffix: str | None = None
    system: str | None = None
    template: str | None = None
    context: list[int] | None = None
    images: list[str] | None = None
    raw: bool | None = None

    @property
    def messages(self) -> list[Message]:
        earlier = [Message(said.role, said.content, said.thinking) for said in self._earlier()]
        return [*earlier, Message("user", self.prompt, images=self.images)]

    def conversation(self) -> list[Said] | None:
        """What the reply's `context` holds before the reply itself. A bare prompt has none."""
        if self.raw or self.suffix:
            return None
        notes = IMAGE_NOTE * len(self.images or ())
        return [*self._earlier(), Said("user", notes + (self.prompt or ""))]

    def _earlier(self) -> list[Said]:
        earlier = unpacked(self.context or [])
        if not self.system:
            return earlier
        return [Said("system", self.system), *(said for said in earlier if said.role != "system")]


def decode(raw: Json, body: ChatBody | GenerateBody, catalog: Catalog, trace: Trace) -> ChatRequest:
    refuse_fields(raw, ["moderation"])
    read = {*body.__struct_fields__, *THINKING_FIELDS, *CONSTRAINT_FIELDS}
    leave_out_unread(raw, read, (), trace)
    options = body.options or Options()
    tools = body.tools if isinstance(body, ChatBody) else None
    request = ChatRequest(
        model=body.model_in(catalog),
        messages=[_message(message) for message in body.messages or ()],
        tools=[tool.decoded() for tool in tools or ()],
        schema=_schema(body),
        thinking=read_thinking(raw),
        max_tokens=_token_limit(options.num_predict),
        stop=stop_strings(options.stop),
        top_logprobs=(body.top_logprobs or 0) if body.logprobs else None,
        stream=body.stream is not False,
        fields=sampling_fields(options, raw.get("options") or {}, trace),
    )
    return constrained(request, raw)


def _token_limit(num_predict: float | None) -> int | None:
    """To Ollama, 0 is no limit. -2 is "until the context is full", where such a reply ends too."""
    if num_predict is None:
        return None
    return int(num_predict) if num_predict > 0 else -1


def _schema(body: ReplyBody) -> Json | None:
    if isinstance(body.format, dict):
        return body.format
    return {"type": "object"} if body.format == "json" else None


def _message(sent: Message) -> typed.Message:
    text = sent.content or ""
    content: typed.Content = text
    if sent.images:
        content = [*map(typed.Image, sent.images), typed.TextPart(text)]
    calls = [
        typed.ToolCall(call.function.name, call.function.arguments, call.id or "")
        for call in sent.tool_calls or ()
    ]
    return typed.message_from(
        sent.role.lower(),
        content,
        reasoning=sent.thinking or "",
        calls=calls,
        call_id=sent.tool_call_id or "",
        tool_name=sent.tool_name or "",
    )
