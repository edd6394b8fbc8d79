"""A stored response's input, as the pages of a list."""

from typing import Literal

from gateway.chat.errors import bad_request
from gateway.chat.request import Json

LARGEST_PAGE = 100


def page_of(
    items: list[Json], response_id: str, order: Literal["asc", "desc"], after: str, limit: int
) -> Json:
    if not 1 <= limit <= LARGEST_PAGE:
        raise bad_request(f"`limit` must be from 1 to {LARGEST_PAGE}.", "limit")
    listed = listed_items(items, response_id)
    if order == "desc":
        listed.reverse()
    ids = [item["id"] for item in listed]
    if after and after not in ids:
        raise bad_request(f"This response has no input item {after[:80]!r}.", "after")
    start = ids.index(after) + 1 if after else 0
    page = listed[start : start + limit]
    return {
        "object": "list",
        "data": page,
        "first_id": page[0]["id"] if page else None,
        "last_id": page[-1]["id"] if page else None,
        "has_more": start + limit < len(listed),
    }


def listed_items(items: list[Json], response_id: str) -> list[Json]:
    """The items in their full form. Each gets an id of its own, since paging depends on that."""
    by_id: dict[str, Json] = {}
    for index, item in enumerate(items):
        item_id = item.get("id")
        if not item_id or not isinstance(item_id, str) or item_id in by_id:
            item_id = f"item_{response_id.removeprefix('resp_')}_{index}"
        by_id[item_id] = _in_full(item) | {"id": item_id}
    return list(by_id.values())


def _in_full(item: Json) -> Json:
    if item.get("type", "message") != "message":
        return item
    message = {"type": "message", "role": "user", "status": "completed"} | item
    if isinstance(text := item.get("content"), str):
        is_reply = message["role"] == "assistant"
        part = {"type": "output_text", "annotations": []} if is_reply else {"type": "input_text"}
        message["content"] = [part | {"text": text}]
    return message
