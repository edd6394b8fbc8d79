"""The probe's requests to the gateway."""

import time
from contextlib import suppress
from functools import cached_property
from urllib.parse import quote

import click

from gateway.chat.events import Call
from gateway.chat.request import Json
from gateway.cli.client import Client, NoGateway
from gateway.cli.probe.results import Raw, Reply

MAX_TOKENS = 8192
"""Room for a long thought."""
MAX_ANSWER_CHARACTERS = 2000
"""No check needs a tenth of this, so a model that goes past it is not waited for."""
RAW_SPARE_TOKENS = 64
FIELDS = {"temperature": 0, "reasoning_format": "auto", "think": False}


class Session:
    """Owns the model's name, and what the gateway says of the model."""

    def __init__(self, client: Client, model: str) -> None:
        self._client = client
        self.name: str = self._listing(model)["id"]

    @cached_property
    def props(self) -> Json:
        """This loads the model. Empty if that fails, or if its server is no llama-server."""
        return self._optional(f"/props?model={quote(self.name, safe='')}")

    @cached_property
    def listing(self) -> Json:
        """The dialect and the context are certain only once the model is loaded."""
        _ = self.props
        return self._listing(self.name)

    @cached_property
    def gateway_version(self) -> str | None:
        version: str | None = self._optional("/openapi.json").get("info", {}).get("version")
        return version

    @cached_property
    def is_admin(self) -> bool:
        return bool(self._optional("/admin/workers"))

    def ask(self, request: Json) -> Reply:
        # Some servers refuse a limit that does not fit beside the prompt.
        context = self.listing.get("context_length") or 2 * MAX_TOKENS
        limit = MAX_TOKENS if self.props else min(MAX_TOKENS, context // 2)
        reply = Reply({"model": self.name, "max_tokens": limit} | FIELDS | request)
        began = time.monotonic()
        try:
            self._read_stream(reply)
        except NoGateway:
            raise
        except click.ClickException as refusal:
            reply.error = refusal.message
        reply.seconds = time.monotonic() - began
        return reply

    def raw(self, reply: Reply) -> Raw:
        """Ask again, past the parser. At temperature 0 the model is likely to say the same."""
        if not self.props:
            return Raw()
        shown = self._optional("/apply-template", reply.request)
        prompt = shown.get("prompt")
        if not prompt:
            return Raw()
        if reply.finish in (None, "length"):  # A second reply would be as long and as slow.
            return Raw(prompt)
        spent = reply.usage.get("completion_tokens", 0)
        body = {"model": self.name, "prompt": prompt, "temperature": 0, "return_tokens": True}
        completion = self._optional("/completion", body | {"n_predict": spent + RAW_SPARE_TOKENS})
        if tokens := completion.get("tokens"):  # The text alone lacks control tokens.
            completion |= self._optional("/detokenize", {"model": self.name, "tokens": tokens})
        return Raw(prompt, completion.get("content"), shown.get("dialect"))

    def _read_stream(self, reply: Reply) -> None:
        body = reply.request | {"stream": True, "stream_options": {"include_usage": True}}
        for chunk in self._client.events("/v1/chat/completions", body):
            if error := chunk.get("error"):
                raise click.ClickException(error["message"])
            if chunk["model"] != self.name:
                reason = self._listing(self.name)["status"].get("error", "it is not available")
                raise click.ClickException(f"Its fallback {chunk['model']} answered: {reason}")
            _add_chunk(reply, chunk)
            if len(reply.text) > MAX_ANSWER_CHARACTERS:
                return

    def _listing(self, model: str) -> Json:
        listing: Json = self._client.call(f"/v1/models/{quote(model, safe='')}")
        return listing

    def _optional(self, path: str, body: Json | None = None) -> Json:
        with suppress(click.ClickException, ValueError):
            answer: Json = self._client.call(path, body)
            return answer
        return {}


def _add_chunk(reply: Reply, chunk: Json) -> None:
    reply.usage = chunk.get("usage") or reply.usage
    reply.timings = chunk.get("timings") or reply.timings
    for choice in chunk["choices"]:
        delta = choice["delta"]
        reply.finish = choice["finish_reason"] or reply.finish
        reply.text += delta.get("content") or ""
        reply.reasoning += delta.get("reasoning_content") or ""
        for part in delta.get("tool_calls") or ():
            if "id" in part:
                reply.calls.append(Call(part["id"], part["function"]["name"], ""))
            reply.calls[-1].arguments += part["function"]["arguments"]
