"""A web search as the fields of output items, and back.

Some clients, such as Codex, send a `web_search_call` back without its results, but keep a reasoning
item's `encrypted_content`. For them, such an item follows the call and holds a copy of the search.
"""

import msgspec

from gateway.apis.opaque import pack, unpack
from gateway.chat.request import Json
from gateway.chat.search import Failure, Page, Search

CALL = "web_search_call"


class Action(msgspec.Struct):
    query: str


class Call(msgspec.Struct):
    action: Action
    results: list[Page]
    error: Failure | None = None


def action_of(search: Search) -> Json:
    sources = [{"type": "url", "url": page.url} for page in search.pages]
    return {"type": "search", "query": search.query, "queries": [search.query], "sources": sources}


def outcome_of(search: Search) -> Json:
    results = [{"type": "text_result"} | msgspec.structs.asdict(page) for page in search.pages]
    failure = {"status": "failed", "error": search.failure} if search.failure else {}
    return {"action": action_of(search), "results": results} | failure


def copy_of(search: Search) -> Json:
    content = pack("search", msgspec.json.encode(search).decode())
    return {"type": "reasoning", "summary": [], "encrypted_content": content}


def searches_in(items: list[Json]) -> dict[int, Search | None]:
    """Our searches, by the index of their item. A call whose copy follows it has None."""
    searches: dict[int, Search | None] = {}
    for index, item in enumerate(items):
        if search := _search_in(item):
            searches[index] = search
            if index and item["type"] != CALL and items[index - 1].get("type") == CALL:
                searches[index - 1] = None
    return searches


def _search_in(item: Json) -> Search | None:
    try:
        if item.get("type") == CALL:
            call = msgspec.convert(item, Call)
            return Search(call.action.query, call.results, call.error)
        content = item.get("encrypted_content") if item.get("type") == "reasoning" else None
        copy = unpack("search", content) if isinstance(content, str) else None
        return msgspec.json.decode(copy, type=Search) if copy else None
    except msgspec.DecodeError:
        return None  # Another provider ran it, and it is left out like other hosted tools' items.
