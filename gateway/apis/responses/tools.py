"""The Responses API's kinds of tool, as the plain functions that a model knows."""

from dataclasses import dataclass

from msgspec import Struct

from gateway.apis.unsupported import left_out
from gateway.chat import messages as typed
from gateway.chat.errors import bad_request
from gateway.chat.request import Json
from gateway.chat.trace import Trace

FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class Tool(Struct):
    type: str
    name: str = ""
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: Json | None = None
    tools: "list[Tool]" = []


@dataclass(frozen=True)
class Origin:
    name: str
    namespace: str | None = None
    custom: bool = False


class Toolbox:
    """A tool in a namespace keeps its own name, unless another tool has that name too."""

    def __init__(self, tools: list[Tool], trace: Trace) -> None:
        self.functions: list[typed.Tool] = []
        self._origins: dict[str, Origin] = {}
        self._names: dict[tuple[str | None, str], str] = {}
        plain = {tool.name for tool in tools if tool.type != "namespace"}
        for outer in tools:
            namespace = outer.name if outer.type == "namespace" else None
            for tool in outer.tools if outer.type == "namespace" else [outer]:
                if tool.type not in ("function", "custom"):
                    left_out(trace, "tool", tool.type)
                    continue
                clashes = namespace and (tool.name in plain or tool.name in self._origins)
                self._add(f"{namespace}__{tool.name}" if clashes else tool.name, tool, namespace)

    def _add(self, name: str, tool: Tool, namespace: str | None) -> None:
        if not tool.name:
            raise bad_request("Each tool needs a `name`.", "tools")
        custom, description = tool.type == "custom", tool.description or ""
        if grammar := (tool.format or {}).get("definition"):
            description += f"\n\n`input` must follow this grammar:\n{grammar}"
        parameters = FREE_TEXT if custom else tool.parameters
        self.functions.append(typed.Tool(name, description, parameters or {}, bool(tool.strict)))
        self._origins[name] = Origin(tool.name, namespace, custom)
        self._names[namespace, tool.name] = name

    def function_name(self, name: str, namespace: str | None) -> str:
        return self._names.get((namespace, name), name)

    def origin(self, function_name: str) -> Origin:
        return self._origins.get(function_name) or Origin(function_name)
