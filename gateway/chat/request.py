"""The request that every API decodes to."""

from dataclasses import dataclass, field
from typing import Any, Literal

from gateway.chat.messages import Message, Tool
from gateway.chat.search import SearchOptions

Json = dict[str, Any]
Priority = Literal["high", "normal", "low"]
PRIORITIES: tuple[Priority, ...] = ("high", "normal", "low")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# Where each `reasoning_format` puts the reasoning. The second half are llama-server's names.
REASONING_FORMATS = {
    **{place: place for place in ("reasoning_content", "reasoning", "inline", "hidden")},
    "auto": "reasoning_content",
    "deepseek": "reasoning_content",
    "deepseek-legacy": "reasoning_content",
    "none": "inline",
}
NO_EFFORT = ("none", "no_think", "off")


@dataclass(frozen=True, slots=True)
class Thinking:
    """What was asked of the model's reasoning. None leaves the choice to the preset or template."""

    enabled: bool | None = None
    effort: str | None = None
    budget: int | None = None
    effort_yields: bool = False
    """The effort only says how hard to think, so it gives way to a preset that says not to."""


@dataclass(slots=True)
class ChatRequest:
    model: str
    messages: list[Message]
    tools: list[Tool] = field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] = "auto"
    allowed_tools: tuple[str, ...] = ()
    """The only tools that may be called. Empty allows all."""
    web_search: SearchOptions | None = None
    """Set if one of `tools` is the web search, which the gateway runs."""
    parallel_tool_calls: bool | None = None
    schema: Json | bool | None = None
    """The JSON Schema of the answer."""
    thinking: Thinking = Thinking()
    template_kwargs: Json = field(default_factory=dict)
    max_tokens: int | None = None
    stop: tuple[str, ...] | None = None
    choices: int = 1
    top_logprobs: int | None = None
    """How many alternatives to give for each token. None asks for no log probabilities."""
    stream: bool = False
    fields: Json = field(default_factory=dict)
    """Sampling settings, and whatever else the client sent, under llama-server's names."""

    @property
    def strict_tools(self) -> list[Tool]:
        return [tool for tool in self.tools if tool.strict]

    @property
    def binding_schemas(self) -> list[Json | bool]:
        """The schemas that a reply must not break."""
        of_tools = [tool.parameters for tool in self.strict_tools if tool.parameters]
        return [schema for schema in (self.schema, *of_tools) if schema is not None]

    @property
    def listed_tools(self) -> list[Tool]:
        """The tools for the head of the prompt. A template explains calls only if it gets some."""
        return [tool for tool in self.tools if not tool.is_deferred] or self.tools

    @property
    def callable_tools(self) -> list[Tool]:
        if self.tool_choice == "none":
            return []
        return [tool for tool in self.tools if self.allows(tool)]

    def allows(self, tool: Tool) -> bool:
        return not self.allowed_tools or tool.name in self.allowed_tools
