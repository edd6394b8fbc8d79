"""A web search as the content of a `web_search_tool_result` block, and back."""

from typing import Any

from msgspec import Struct

from gateway.apis.opaque import pack, unpack
from gateway.chat.request import Json
from gateway.chat.search import FAILURES, Page, Search
from gateway.web.fields import convert


class Result(Struct):
    url: str = ""
    title: str = ""
    encrypted_content: str = ""


def content_of(search: Search) -> Json | list[Json]:
    if search.failure:
        return {"type": "web_search_tool_result_error", "error_code": search.failure}
    return [
        {
            "type": "web_search_result",
            "url": page.url,
            "title": page.title,
            "encrypted_content": pack("snippet", page.snippet),
            "page_age": None,
        }
        for page in search.pages
    ]


def search_of(call_input: Any, content: Any) -> Search | None:
    """None for a search that another provider ran, since its results cannot be read."""
    query = str(call_input.get("query", "")) if isinstance(call_input, dict) else ""
    if isinstance(content, dict):
        known = (code for code in FAILURES if code == content.get("error_code"))
        return Search(query, failure=next(known, "unavailable"))
    pages = []
    for result in convert(content or [], list[Result]):
        if (snippet := unpack("snippet", result.encrypted_content)) is None:
            return None
        pages.append(Page(result.url, result.title, snippet))
    return Search(query, pages)
