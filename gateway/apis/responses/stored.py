"""The responses that one key has stored, and the items in them that a request may refer to."""

import re

import msgspec

from gateway.access.caller import Caller
from gateway.apis.responses.echo import echo_of
from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.request import Json
from gateway.store.state import SharedState

KEPT_SECONDS = 3600
LONGEST_ID = 80
# An item's id holds that of its request, and then its place in the output.
ITEM_ID = re.compile(r"[a-z]+_([0-9a-f]{24})[0-9]+")


class StoredResponses:
    """A response is two values: the object that was sent, and its whole conversation."""

    def __init__(self, state: SharedState, caller: Caller) -> None:
        self._state = state
        self._caller = caller

    async def save(self, response: Json, items: list[Json]) -> None:
        # The conversation is the first to be evicted, so what is left is still a whole response.
        values = {
            self._conversation_key(response["id"]): [*items, *response["output"]],
            self._object_key(response["id"]): response,
        }
        for key, value in values.items():
            await self._state.put(key, msgspec.json.encode(value), KEPT_SECONDS, self._caller.id)

    async def response(self, response_id: str) -> Json:
        if stored := await self._state.get(self._object_key(response_id)):
            return msgspec.json.decode(stored, type=Json)
        if output := await self._output_in_conversation(response_id):
            return _with_only_its_output(response_id, output)
        raise _no_response(response_id)

    async def input_items(self, response_id: str) -> list[Json]:
        """All that the response answered, with the earlier turns that it continued."""
        if not (stored := await self._state.get(self._conversation_key(response_id))):
            raise _no_response(response_id)
        items = msgspec.json.decode(stored, type=list[Json])
        return [item for item in items if not _is_output(item, response_id)]

    async def delete(self, response_id: str) -> None:
        keys = (self._conversation_key(response_id), self._object_key(response_id))
        found = [await self._state.delete(key) for key in keys]
        if not any(found):
            raise _no_response(response_id)

    async def conversation(self, previous_id: str | None, items: list[Json]) -> list[Json]:
        """The previous response's conversation, and then `items` with their references resolved."""
        return [*await self._earlier(previous_id), *await self._resolved(items)]

    async def _earlier(self, response_id: str | None) -> list[Json]:
        if not response_id:
            return []
        if stored := await self._state.get(self._conversation_key(response_id)):
            return msgspec.json.decode(stored, type=list[Json])
        message = (
            f"Previous response {response_id[:LONGEST_ID]!r} not found. "
            "It may have expired: send the whole conversation."
        )
        raise GatewayError(
            400, message, code="previous_response_not_found", param="previous_response_id"
        )

    async def _resolved(self, items: list[Json]) -> list[Json]:
        known: dict[str, Json] = {}
        used: set[str] = set()
        resolved = []
        for item in items:
            if not _is_reference(item):
                resolved.append(item)
                continue
            item_id = item.get("id")
            if not isinstance(item_id, str):
                raise bad_request("An `item_reference` needs the item's `id`.", "input")
            # Repeats would let a small request stand for a conversation of any size.
            if item_id in used:
                raise bad_request(f"Item {item_id!r} is referred to twice. Send it once.", "input")
            if item_id not in known:
                known |= {each["id"]: each for each in await self._output_with(item_id)}
            if item_id not in known:
                raise _no_item(item_id)
            used.add(item_id)
            resolved.append(known[item_id])
        return resolved

    async def _output_with(self, item_id: str) -> list[Json]:
        """The output of the response that made this item. Each use renews that response's time."""
        if not (match := ITEM_ID.fullmatch(item_id)):
            return []
        response_id = f"resp_{match[1]}"
        if stored := await self._state.get(key := self._object_key(response_id)):
            await self._state.prolong(key, KEPT_SECONDS, self._caller.id)
            output: list[Json] = msgspec.json.decode(stored)["output"]
            return output
        return await self._output_in_conversation(response_id)

    async def _output_in_conversation(self, response_id: str) -> list[Json]:
        """Reads format version 1, which stored the conversation but not the response object."""
        stored = await self._state.get(self._conversation_key(response_id))
        items = msgspec.json.decode(stored or b"[]", type=list[Json])
        return [item for item in items if _is_output(item, response_id)]

    def _conversation_key(self, response_id: str) -> str:
        return f"response:{self._caller.id}:{response_id[:LONGEST_ID]}"

    def _object_key(self, response_id: str) -> str:
        return f"response-object:{self._caller.id}:{response_id[:LONGEST_ID]}"


def _is_output(item: Json, response_id: str) -> bool:
    match = ITEM_ID.fullmatch(str(item.get("id")))
    return match is not None and f"resp_{match[1]}" == response_id


def _with_only_its_output(response_id: str, output: list[Json]) -> Json:
    unknown = dict.fromkeys(("completed_at", "error", "incomplete_details", "usage"))
    known = {"id": response_id, "object": "response", "output": output}
    status = output[-1].get("status", "completed")
    return echo_of({}) | unknown | known | {"status": status, "model": "", "created_at": 0}


def _is_reference(item: Json) -> bool:
    """Its type may be left out, as a message's may."""
    if item.get("type") is None:
        return "id" in item and not item.keys() & {"role", "content"}
    return bool(item["type"] == "item_reference")


def _no_response(response_id: str) -> GatewayError:
    message = (
        f"Response {response_id[:LONGEST_ID]!r} not found. "
        "Unless `store` is false, a response is kept for the key that made it, for an hour or "
        "until newer ones need its room (--stored-responses-mib)."
    )
    return GatewayError(404, message, code="response_not_found")


def _no_item(item_id: str) -> GatewayError:
    message = (
        f"Item {item_id[:LONGEST_ID]!r} not found. It may have expired, or was not stored: "
        "send the item itself, as clients do when `store` is false."
    )
    return GatewayError(400, message, code="item_not_found", param="input")
