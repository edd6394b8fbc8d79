"""Forwarding to a server that is not llama.cpp. Its chunks are put in llama-server's shape."""

import re

import msgspec

from backends.errors import GAVE_UP, WorkerLost, WorkerRefused
from backends.workers.too_long import in_our_terms
from gateway.chat.errors import EndedEarly
from gateway.chat.events import Event
from gateway.chat.request import ChatRequest, Json
from gateway.dialects.forwarded.generation import Forwarded, Forwarding, chat_body
from gateway.dialects.forwarded.inline_thought import InlineThought
from gateway.dialects.generation import Step
from gateway.presets.model import Profile
from gateway.prompt.make import ForwardedPrompt

FINISH_REASONS = {
    "length": "length",
    "model_length": "length",
    "tool_calls": "tool_calls",
    "content_filter": "content_filter",
    **dict.fromkeys(GAVE_UP),  # An answer with no reason counts as broken off.
}
STATUS = re.compile("[45][0-9]{2}")
STATUS_BY_NAME = {"context_length_exceeded": 400, "rate_limit_exceeded": 429}


def foreign_body(request: ChatRequest, prompt: ForwardedPrompt) -> Json:
    """The connection leaves out what its server does not take."""
    body, thinking = chat_body(request, prompt), prompt.switch.thinking
    if thinking.effort and thinking.enabled is not False:
        body["reasoning_effort"] = thinking.effort
    if body.pop("n_probs", None):
        body |= {"logprobs": True, "top_logprobs": request.top_logprobs}
    if body.get("parallel_tool_calls"):  # The default, which not every server knows by name.
        del body["parallel_tool_calls"]
    return body


class Foreign(Forwarded):
    """Owns what it takes to read other servers: their calls' ids, and a thought in the text."""

    _first_body = staticmethod(foreign_body)

    def __init__(self, request: ChatRequest, profile: Profile, forwarding: Forwarding) -> None:
        super().__init__(request, profile, forwarding)
        self._inline = InlineThought()
        self._call_ids: dict[object, object] = {}
        self._call_places: dict[object, int] = {}
        self._named: dict[int, str] = {}
        self._calls_begun = 0

    def _decode(self, payload: bytes) -> Json:
        try:
            chunk = msgspec.json.decode(payload, type=Json)
        except (msgspec.DecodeError, UnicodeDecodeError) as fault:
            raise WorkerLost("its answer is not JSON") from fault
        if error := chunk.get("error"):
            raise _refusal(error if isinstance(error, dict) else {"message": str(error)})
        choices = [self._choice(choice) for choice in chunk.get("choices") or ()]
        usage = {name: count for name, count in (chunk.get("usage") or {}).items() if count}
        return {"choices": choices} | ({"usage": usage} if usage else {})

    def _choice(self, choice: Json) -> Json:
        delta = choice.get("delta") or choice.get("message") or {}
        reason = choice.get("finish_reason")
        thought, text = _thought_and_text(delta)
        inline, text = self._inline.split(text, is_last=bool(reason or delta.get("tool_calls")))
        calls = [self._call(call, at) for at, call in enumerate(delta.get("tool_calls") or ())]
        logprobs = choice.get("logprobs") or {}
        return {
            "delta": {"reasoning_content": thought + inline, "content": text, "tool_calls": calls},
            "logprobs": logprobs if logprobs.get("content") else None,
            "finish_reason": reason and FINISH_REASONS.get(reason, "stop"),
        }

    def _call(self, call: Json, position: int) -> Json:
        """Some servers give every call the index 0, and some repeat the name in each delta."""
        index, function = call.get("index", position), dict(call.get("function") or {})
        has_new_id = call.get("id") and call["id"] != self._call_ids.get(index)
        if index not in self._call_places or (has_new_id and function.get("name")):
            self._call_ids[index], self._call_places[index] = call.get("id"), self._calls_begun
            self._calls_begun += 1
        elif self._named.get(self._call_places[index]) == function.get("name"):
            function.pop("name", None)
        if function.get("name"):
            self._named[self._call_places[index]] = function["name"]
        if isinstance(function.get("arguments"), dict):
            function["arguments"] = msgspec.json.encode(function["arguments"]).decode()
        return {"index": self._call_places[index], "function": function}

    def next_step(self) -> Step | None:
        self._inline = InlineThought()
        self._call_places.clear()
        return super().next_step()

    def end_step(self) -> list[Event]:
        """Such a server cannot continue a reply, and to ask again would only repeat its price."""
        try:
            return super().end_step()
        except EndedEarly:
            return self.accept_end()

    def accept_end(self) -> list[Event]:
        counts = self._totals.get("usage") or {}
        cached = (counts.get("prompt_tokens_details") or {}).get("cached_tokens")
        thought = (counts.get("completion_tokens_details") or {}).get("reasoning_tokens")
        self.usage.cached = cached or 0
        self.usage.reasoning = thought or self.usage.reasoning
        return super().accept_end()


def _thought_and_text(delta: Json) -> tuple[str, str]:
    thought = delta.get("reasoning_content") or delta.get("reasoning") or ""
    content = delta.get("content") or delta.get("refusal") or ""
    if isinstance(content, str):
        return thought, content
    # Mistral's API sends parts.
    thoughts = (piece for part in content for piece in part.get("thinking") or ())
    thought += "".join(piece.get("text", "") for piece in thoughts)
    return thought, "".join(part.get("text", "") for part in content)


def _refusal(error: Json) -> WorkerRefused:
    code = str(error.get("code"))
    status = int(code) if STATUS.fullmatch(code) else STATUS_BY_NAME.get(code, 500)
    return in_our_terms(WorkerRefused(status, error), str(error))
