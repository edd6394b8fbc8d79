"""The Responses API's kinds of tool, as the plain functions that a model knows."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from gateway.chat import messages as typed
from gateway.chat.errors import bad_request
from gateway.chat.request import Json
from gateway.observe.left_out import left_out
from gateway.observe.trace import Trace
from gateway.web.fields import convert

FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
SEARCH = "tool_search"
ITEMS_WITH_TOOLS = ("additional_tools", "tool_search_output")


class Tool(Struct):
    type: str
    name: str = ""
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: Json | None = None
    execution: str | None = None
    tools: "list[Tool]" = []


class ItemWithTools(Struct):
    tools: list[Tool] = []


@dataclass(frozen=True)
class Origin:
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    type: str = "function"


CLIENT_SEARCH = Origin(SEARCH, type=SEARCH)


def tools_in(items: list[Json]) -> list[Tool]:
    """The tools that items of the conversation add, such as a tool search's results."""
    adding = [item for item in items if item.get("type") in ITEMS_WITH_TOOLS]
    return [tool for item in convert(adding, list[ItemWithTools]) for tool in item.tools]


class Toolbox:
    """Maps the client's tools to the functions that the model sees, and back.

    A tool in a namespace keeps its own name, unless another tool has that name too.
    A search may find a tool again. It then keeps its place, and has its latest definition.
    """

    def __init__(self, tools: list[Tool], trace: Trace) -> None:
        self.functions: list[typed.Tool] = []
        self._origins: dict[str, Origin] = {}
        self._names: dict[tuple[str | None, str], str] = {}
        self.search_name = SEARCH
        self.hosted: list[str] = []
        """The types of the tools that were left out."""
        usable: dict[Origin, Tool] = {}
        for namespace, tool in _flattened(tools):
            if tool.type in ("function", "custom"):
                usable[Origin(tool.name, namespace, tool.type)] = tool
            elif tool.type == SEARCH and tool.execution == "client":
                usable[CLIENT_SEARCH] = tool
            else:
                self.hosted.append(tool.type)
                left_out(trace, "tool", tool.type)
        plain = {each.name for each in usable if not each.namespace and each != CLIENT_SEARCH}
        for origin, tool in usable.items():
            prefix = "client" if origin == CLIENT_SEARCH else origin.namespace
            clashes = prefix and (origin.name in plain or origin.name in self._origins)
            self._add(f"{prefix}__{origin.name}" if clashes else origin.name, tool, origin)

    def _add(self, name: str, tool: Tool, origin: Origin) -> None:
        if not origin.name:
            raise bad_request("Each tool needs a `name`.", "tools")
        description = tool.description or ""
        if grammar := (tool.format or {}).get("definition"):
            description += f"\n\n`input` must follow this grammar:\n{grammar}"
        parameters = FREE_TEXT if tool.type == "custom" else tool.parameters
        self.functions.append(typed.Tool(name, description, parameters or {}, bool(tool.strict)))
        self._origins[name] = origin
        if origin == CLIENT_SEARCH:
            self.search_name = name
        else:
            self._names[origin.namespace, origin.name] = name

    @property
    def can_search(self) -> bool:
        return self._origins.get(self.search_name) == CLIENT_SEARCH

    def function_name(self, name: str, namespace: str | None) -> str:
        return self._names.get((namespace, name), name)

    def function_names(self, tools: list[Tool]) -> list[str]:
        """The names by which the model calls these tools. Hosted tools have none."""
        keys = ((namespace, tool.name) for namespace, tool in _flattened(tools))
        return [self._names[key] for key in keys if key in self._names]

    def origin(self, function_name: str) -> Origin:
        return self._origins.get(function_name) or Origin(function_name)


def _flattened(tools: list[Tool]) -> Iterator[tuple[str | None, Tool]]:
    for tool in tools:
        if tool.type == "namespace":
            yield from ((tool.name, inner) for inner in _with_namespace_described(tool))
        else:
            yield None, tool


def _with_namespace_described(namespace: Tool) -> list[Tool]:
    """A template has no place for a namespace, so its description goes with its first tool."""
    if not namespace.description or not namespace.tools:
        return namespace.tools
    first, *rest = namespace.tools
    about = f"About the {namespace.name} tools: {namespace.description}"
    description = "\n\n".join(filter(None, [first.description, about]))
    return [replace(first, description=description), *rest]
