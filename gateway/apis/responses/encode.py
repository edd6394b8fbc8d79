"""Events as a Response's output items, and as the stream that builds them."""

import time
from typing import Any, assert_never

from gateway.apis.arguments import arguments_object
from gateway.apis.custom_tools import free_text
from gateway.apis.opaque import pack
from gateway.apis.responses.echo import echo_of
from gateway.apis.responses.search import CALL, action_of, copy_of, outcome_of
from gateway.apis.responses.tools import SEARCH, Toolbox
from gateway.chat.errors import GatewayError
from gateway.chat.events import (
    Begin,
    CallArguments,
    CallEnd,
    CallStart,
    ClientEvent,
    Finish,
    Logprobs,
    Reasoning,
    Recovery,
    Repair,
    Reply,
    SearchEnd,
    SearchStart,
    Text,
    Verbatim,
)
from gateway.chat.request import Json
from gateway.chat.search import Search
from gateway.web.errors import openai_error
from gateway.web.sse import named_event

# For each kind of item that holds prose: its id's prefix, its own fields, and those of its part.
PROSE: dict[str, tuple[str, Json, Json]] = {
    "reasoning": ("rs", {"summary": []}, {"type": "reasoning_text"}),
    "message": (
        "msg",
        {"role": "assistant"},
        {"type": "output_text", "annotations": [], "logprobs": []},
    ),
}
INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class ResponseEncoder:
    media_type = "text/event-stream"

    def __init__(self, body: Json, toolbox: Toolbox, request_id: str) -> None:
        self.id = f"resp_{request_id}"
        self.output: list[Json] = []
        self._echo = echo_of(body)
        self._wants_summary = (self._echo["reasoning"] or {}).get("summary") not in (None, "none")
        included = body.get("include") or ()
        self._copies_searches = not self._echo["store"] or "reasoning.encrypted_content" in included
        self._toolbox = toolbox
        self._request_id = request_id
        self._model = body.get("model") or ""
        self._created = int(time.time())
        self._ended: int | None = None
        self._sequence = -1
        self._item: Json = {}
        self._pieces: list[str] = []
        self._finish: Finish | None = None

    def response(self) -> Json:
        response = self._echo | {
            "id": self.id,
            "object": "response",
            "created_at": self._created,
            "completed_at": None,
            "model": self._model,
            "status": "in_progress",
            "output": self.output,
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }
        if finish := self._finish:
            cut, usage = INCOMPLETE.get(finish.reason), finish.usage
            response["status"] = "incomplete" if cut else "completed"
            response["completed_at"] = None if cut else self._ended
            response["incomplete_details"] = {"reason": cut} if cut else None
            response["usage"] = {
                "input_tokens": usage.prompt,
                "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning},
                "total_tokens": usage.prompt + usage.output,
            }
        return response

    def whole(self, replies: list[Reply]) -> Json:
        for event in replies[0].events:
            if not isinstance(event, Repair | Recovery):
                self.encode(event)
        return self.response()

    def opening(self) -> bytes:
        """The first events of the stream, unless they have been sent."""
        if self._sequence >= 0:
            return b""
        created = self._event("created", response=self.response())
        return created + self._event("in_progress", response=self.response())

    def heartbeat(self) -> bytes:
        # Codex's idle timer ignores comments.
        return self.opening() or self._event("in_progress", response=self.response())

    def end(self) -> bytes:
        response = self.response()
        return self._event(response["status"], response=response)

    def fail(self, error: GatewayError) -> bytes:
        cause = {"code": error.code or "server_error", "message": error.message} | error.details
        # Two events: OpenAI's SDKs raise only on `error`, and Codex reads only `response.failed`.
        self._sequence += 1
        flat = {"code": cause["code"], "message": error.message, "param": error.param}
        event = {"type": "error", "sequence_number": self._sequence, **flat}
        raised = named_event(event | {"error": openai_error(error)["error"] | flat})
        failed = self.response() | {"status": "failed", "error": cause}
        return raised + self._event("failed", response=failed)

    def encode(self, event: ClientEvent) -> bytes:
        match event:
            case Text():
                return self._prose("message", event.text)
            case Reasoning():
                return self._prose("reasoning", event.text)
            case SearchStart():
                return self._close_prose() + self._open_search(event.query)
            case SearchEnd():
                return self._close_search(event.search)
            case CallStart():
                return self._close_prose() + self._open_call(event)
            case CallArguments():
                self._pieces.append(event.text)
                if self._item["type"] != "function_call":
                    return b""
                return self._item_event("function_call_arguments.delta", delta=event.text)
            case CallEnd():
                return self._close_call()
            case Begin():
                self._model = event.other_name or self._model
                return self.opening()
            case Finish():
                self._finish, self._ended = event, int(time.time())
                is_cut = event.reason in INCOMPLETE
                return self._close_prose("incomplete" if is_cut else "completed")
            case Logprobs() | Verbatim():
                return b""
            case _:
                assert_never(event)

    def _prose(self, kind: str, text: str) -> bytes:
        opening = b""
        if self._item.get("type") != kind:
            opening = self._close_prose() + self._open_prose(kind)
        self._pieces.append(text)
        delta = self._text_event("delta", delta=text)
        return opening + delta + self._summary_event("text.delta", delta=text)

    def _open(self, prefix: str, **item: Any) -> bytes:
        """A call that was cut off is never closed, so it is in no output."""
        self._item = {
            "id": f"{prefix}_{self._request_id}{len(self.output)}",
            "status": "in_progress",
        } | item
        self._pieces = []
        return self._event("output_item.added", output_index=len(self.output), item=self._item)

    def _close(self, **fields: Any) -> bytes:
        self.output.append(self._item | {"status": "completed"} | fields)
        self._item = {}
        return self._event(
            "output_item.done", output_index=len(self.output) - 1, item=self.output[-1]
        )

    def _open_prose(self, kind: str) -> bytes:
        prefix, fields, part = PROSE[kind]
        added = self._open(prefix, type=kind, content=[], **fields)
        added += self._item_event("content_part.added", content_index=0, part=part | {"text": ""})
        return added + self._summary_event("part.added", part={"type": "summary_text", "text": ""})

    def _close_prose(self, status: str = "completed") -> bytes:
        if self._item.get("type") not in PROSE:
            return b""
        part = PROSE[self._item["type"]][2] | {"text": "".join(self._pieces)}
        done = self._text_event("done", text=part["text"]) + self._item_event(
            "content_part.done", content_index=0, part=part
        )
        if self._has_summary:
            summary = {"type": "summary_text", "text": part["text"]}
            done += self._summary_event("text.done", text=part["text"])
            done += self._summary_event("part.done", part=summary)
            self._item["summary"] = [summary]
        return done + self._close(content=[part], status=status)

    @property
    def _has_summary(self) -> bool:
        """The summary is the whole thought, so a client that returns only it loses nothing."""
        return self._wants_summary and self._item["type"] == "reasoning"

    def _summary_event(self, name: str, /, **fields: Any) -> bytes:
        if not self._has_summary:
            return b""
        return self._item_event(f"reasoning_summary_{name}", summary_index=0, **fields)

    def _open_call(self, call: CallStart) -> bytes:
        origin = self._toolbox.origin(call.name)
        if origin.type == SEARCH:
            return self._open(
                "tsc", type="tool_search_call", call_id=call.id, execution="client", arguments={}
            )
        names = {"call_id": call.id, "name": origin.name} | (
            {"namespace": origin.namespace} if origin.namespace else {}
        )
        if origin.type == "custom":
            return self._open("ctc", type="custom_tool_call", input="", **names)
        return self._open("fc", type="function_call", arguments="", **names)

    def _close_call(self) -> bytes:
        arguments = "".join(self._pieces)
        if self._item["type"] == "function_call":
            done = self._item_event(
                "function_call_arguments.done", name=self._item["name"], arguments=arguments
            )
            return done + self._close(arguments=arguments)
        if self._item["type"] == "tool_search_call":
            return self._close(arguments=arguments_object(arguments))
        text = free_text(arguments)
        delta = self._item_event("custom_tool_call_input.delta", delta=text)
        return (
            delta
            + self._item_event("custom_tool_call_input.done", input=text)
            + self._close(input=text)
        )

    def _open_search(self, query: str) -> bytes:
        added = self._open("ws", type=CALL, action=action_of(Search(query)))
        added += self._item_event(f"{CALL}.in_progress")
        return added + self._item_event(f"{CALL}.searching")

    def _close_search(self, search: Search) -> bytes:
        done = b"" if search.failure else self._item_event(f"{CALL}.completed")
        done += self._close(**outcome_of(search))
        if self._copies_searches:
            done += self._open("rs", **copy_of(search)) + self._close()
        return done

    def _text_event(self, stage: str, **fields: Any) -> bytes:
        if self._item["type"] == "message":
            return self._item_event(f"output_text.{stage}", content_index=0, logprobs=[], **fields)
        return self._item_event(f"reasoning_text.{stage}", content_index=0, **fields)

    def _item_event(self, name: str, /, **fields: Any) -> bytes:
        return self._event(name, item_id=self._item["id"], output_index=len(self.output), **fields)

    def _event(self, name: str, /, **fields: Any) -> bytes:
        self._sequence += 1
        return named_event(
            {"type": f"response.{name}", "sequence_number": self._sequence, **fields}
        )


class CompactionEncoder(ResponseEncoder):
    """Its one `Text` is a summary, and becomes a `compaction` item."""

    def encode(self, event: ClientEvent) -> bytes:
        if not isinstance(event, Text):
            return super().encode(event)
        added = self._open("cmp", type="compaction", encrypted_content=pack("summary", event.text))
        return added + self._close()


class CompactedEncoder(CompactionEncoder):
    """The answer of `/responses/compact`, whose output is the client's whole next input."""

    def __init__(self, body: Json, toolbox: Toolbox, request_id: str, kept: list[Json]) -> None:
        super().__init__(body, toolbox, request_id)
        self._kept = kept

    def whole(self, replies: list[Reply]) -> Json:
        response = super().whole(replies)
        shared = {name: response[name] for name in ("id", "created_at", "usage")}
        return shared | {"object": "response.compaction", "output": [*self._kept, *self.output]}
