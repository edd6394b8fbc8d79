"""The hosted web search: what a request allows, what a search gave, and what the model sees."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from gateway.chat.messages import Assistant, Message, Tool, ToolCall, ToolResult

NAME = "web_search"
DESCRIPTION = "Searches the web. It returns the title, address and an excerpt of each page found."
PARAMETERS = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
MOST_USES = 20
Failure = Literal[
    "invalid_tool_input", "query_too_long", "max_uses_exceeded", "too_many_requests", "unavailable"
]
"""These are Anthropic's codes."""
FAILURES: dict[Failure, str] = {
    "invalid_tool_input": "The search needs a `query`.",
    "query_too_long": "The query is too long. Use fewer words.",
    "max_uses_exceeded": "No more searches are allowed. Answer with what you have.",
    "too_many_requests": "The search service is over its rate limit.",
    "unavailable": "The search service is unavailable.",
}


@dataclass(frozen=True, slots=True)
class SearchOptions:
    tool_name: str = NAME
    max_uses: int | None = None
    allowed_domains: tuple[str, ...] = ()
    blocked_domains: tuple[str, ...] = ()

    @property
    def tool(self) -> Tool:
        return Tool(self.tool_name, DESCRIPTION, PARAMETERS)

    def allows(self, url: str) -> bool:
        try:
            parts = urlsplit(url)
            host = _ascii_host(parts.hostname or "")
        except ValueError:
            return False
        if parts.scheme not in ("http", "https") or not host:
            return False

        def is_in(domains: tuple[str, ...]) -> bool:
            return any(_covers(domain, host, parts.path) for domain in domains)

        is_allowed = is_in(self.allowed_domains) or not self.allowed_domains
        return is_allowed and not is_in(self.blocked_domains)


class Page(Struct, frozen=True):
    url: str
    title: str
    snippet: str


class Search(Struct, frozen=True):
    """Clients store this inside an item, so its fields must stay readable."""

    query: str
    pages: list[Page] = []
    failure: Failure | None = None

    @property
    def text(self) -> str:
        if self.failure:
            return f"Error: {FAILURES[self.failure]}"
        pages = (f"{page.title}\n{page.url}\n{page.snippet}".strip() for page in self.pages)
        return "\n\n".join(pages) or "No pages were found."


def add_search(messages: list[Message], tool_name: str, search: Search) -> None:
    """Add the call and its result. A new search and one from a history both come through here.

    Neither API shows which calls were made together, so each search ends a message of its own.
    Calls that the client has yet to answer move behind it, to stay next to their results.
    """
    last = messages[-1] if messages else None
    turn = last if isinstance(last, Assistant) else Assistant([])
    if turn is last:
        messages.pop()
    call = ToolCall(tool_name, {"query": search.query}, f"search_{len(messages)}")
    messages += [replace(turn, calls=[call]), ToolResult(search.text, call_id=call.id)]
    if turn.calls:
        messages.append(Assistant([], calls=turn.calls))


def site_of(domain: str) -> tuple[str, str]:
    """The host and path of an entry such as `example.com`, `*.example.com` or `example.com/a`."""
    host, _, path = domain.strip().split("://")[-1].partition("/")
    return _ascii_host(host.removeprefix("*.")), path.strip("/")


def _covers(domain: str, host: str, path: str) -> bool:
    own_host, own_path = site_of(domain)
    is_on_host = f".{host}".endswith(f".{own_host}")
    return is_on_host and (not own_path or fnmatchcase(f"{path}/", f"/{own_path}/*"))


def _ascii_host(host: str) -> str:
    host = host.lower().strip(".")
    try:
        return host.encode("idna").decode()
    except UnicodeError:
        return host
