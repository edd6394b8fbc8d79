"""The Responses API's kinds of tool, as the plain functions that a model knows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from gateway.apis.custom_tools import as_function
from gateway.chat import messages as typed
from gateway.chat import search
from gateway.chat.errors import bad_request
from gateway.chat.request import Json
from gateway.observe.left_out import left_out
from gateway.observe.trace import Trace
from gateway.web.fields import convert

SEARCH = "tool_search"
ADDITION = "additional_tools"


class Filters(Struct):
    allowed_domains: list[str] | None = None
    blocked_domains: list[str] | None = None


class Tool(Struct):
    type: str
    name: str = ""
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: Json | None = None
    execution: str | None = None
    defer_loading: bool | None = None
    filters: Filters | None = None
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
WEB_SEARCH = Origin(search.NAME, type=search.NAME)
PREFIXES = {CLIENT_SEARCH: "client", WEB_SEARCH: "hosted"}
"""What goes before the name of a built-in tool if one of the client's functions has it too."""


def tools_of(declared: list[Tool], items: list[Json]) -> tuple[list[Tool], list[Tool]]:
    """The tools that a conversation began with, and those that it has gained on its way."""
    start = len(list(takewhile(_is_instruction, items)))
    return [*declared, *_tools_in(items[:start])], _tools_in(items[start:])


def _is_instruction(item: Json) -> bool:
    return item.get("type") == ADDITION or item.get("role") in ("system", "developer")


def _tools_in(items: list[Json]) -> list[Tool]:
    bringers = [item for item in items if item.get("type") in (ADDITION, "tool_search_output")]
    return [tool for item in convert(bringers, list[ItemWithTools]) for tool in item.tools]


class Toolbox:
    """Maps the client's tools to the functions that the model sees, and back.

    A tool in a namespace keeps its own name, unless another tool has that name too.

    A tool that a conversation gains is described at that place, so that the prompt only grows. If a
    search finds a tool again, calls are held to its latest definition.
    """

    def __init__(
        self,
        tools: list[Tool],
        trace: Trace,
        gained: Sequence[Tool] = (),
        can_search_web: bool = False,
    ) -> None:
        self._can_search_web = can_search_web
        self._web_filters: Filters | None = None
        self.web_search_name = search.NAME
        self._functions: dict[Origin, typed.Tool] = {}
        self._origins: dict[str, Origin] = {}
        self._names: dict[tuple[str | None, str], str] = {}
        self._told: set[str] = set()
        self._trace = trace
        self.search_name = SEARCH
        self.hosted: list[str] = []
        """The types of the tools that were left out."""
        first = self._usable(tools)
        self._plain_names = {
            each.name for each in first if not each.namespace and each not in PREFIXES
        }
        for origin, tool in first.items():
            # We run no hosted tool search, so only the client's own could find a deferred tool.
            self._add(origin, tool, bool(tool.defer_loading) and CLIENT_SEARCH in first)
        for origin, tool in self._usable(gained).items():
            listed = self._functions.get(origin)
            self._add(origin, tool, not listed or listed.is_deferred)

    @property
    def functions(self) -> list[typed.Tool]:
        return list(self._functions.values())

    def _usable(self, tools: Sequence[Tool]) -> dict[Origin, Tool]:
        usable: dict[Origin, Tool] = {}
        for namespace, tool in _flattened(tools):
            if tool.type in ("function", "custom"):
                usable[Origin(tool.name, namespace, tool.type)] = tool
            elif tool.type == SEARCH and tool.execution == "client":
                usable[CLIENT_SEARCH] = tool
            elif tool.type.startswith(search.NAME) and self._can_search_web:
                self._web_filters = tool.filters or Filters()
                usable[WEB_SEARCH] = Tool(tool.type, "", search.DESCRIPTION, search.PARAMETERS)
            else:
                self.hosted.append(tool.type)
                left_out(self._trace, "tool", tool.type)
        return usable

    def _add(self, origin: Origin, tool: Tool, is_deferred: bool) -> None:
        if not origin.name:
            raise bad_request("Each tool needs a `name`.", "tools")
        name = origin.name
        prefix = PREFIXES.get(origin, origin.namespace)
        if origin in self._functions:
            name = self._functions[origin].name
        elif name in self._origins or (prefix and name in self._plain_names):
            name = f"{prefix or 'functions'}__{name}"
        self._functions[origin] = replace(_function(name, tool), is_deferred=is_deferred)
        self._origins[name] = origin
        if origin == CLIENT_SEARCH:
            self.search_name = name
        elif origin == WEB_SEARCH:
            self.web_search_name = name
        else:
            self._names[origin.namespace, origin.name] = name

    @property
    def can_search(self) -> bool:
        return self._origins.get(self.search_name) == CLIENT_SEARCH

    def web_search(self, max_uses: int | None) -> search.SearchOptions | None:
        if not (filters := self._web_filters):
            return None
        allowed, blocked = filters.allowed_domains or (), filters.blocked_domains or ()
        return search.SearchOptions(self.web_search_name, max_uses, tuple(allowed), tuple(blocked))

    @property
    def can_search_web(self) -> bool:
        return self._web_filters is not None

    def function_name(self, name: str, namespace: str | None) -> str:
        return self._names.get((namespace, name), name)

    def announcements(self, tools: list[Tool]) -> list[str]:
        """What the model is told of these tools, at the place where the conversation gains them."""
        texts = []
        for namespace, tool in _flattened(tools):
            if name := self._names.get((namespace, tool.name)):
                text = _function(name, tool).announcement
                is_new = self._functions[self._origins[name]].is_deferred and text not in self._told
                texts.append(text if is_new else f"The tool {name} can be called.")
                self._told.add(text)
        return texts

    def origin(self, function_name: str) -> Origin:
        return self._origins.get(function_name) or Origin(function_name)


def _function(name: str, tool: Tool) -> typed.Tool:
    description = tool.description or ""
    if tool.type == "custom":
        return as_function(name, description, (tool.format or {}).get("definition"))
    return typed.Tool(name, description, tool.parameters or {}, bool(tool.strict))


def _flattened(tools: Sequence[Tool]) -> Iterator[tuple[str | None, Tool]]:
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
