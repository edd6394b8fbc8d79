"""The probe's requests to the gateway."""

import time
from contextlib import suppress
from functools import cached_property
from urllib.parse import quote

import click

from gateway.chat.events import Call
from gateway.chat.request import Json
from gateway.cli.client import Client, NoGateway
from gateway.cli.probe.results import Raw, Said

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

    def ask(self, request: Json) -> Said:
        # Some servers refuse a limit that does not fit beside the prompt.
        context = self.listing.get("context_length") or 2 * MAX_TOKENS
        limit = MAX_TOKENS if self.props else min(MAX_TOKENS, context // 2)
        said = Said({"model": self.name, "max_tokens": limit} | FIELDS | request)
        began = time.monotonic()
        try:
            self._listen(said)
        except NoGateway:
            raise
        except click.ClickException as refusal:
            said.error = refusal.message
        said.seconds = time.monotonic() - began
        return said

    def raw(self, said: Said) -> Raw:
        """Ask again, past the parser. At temperature 0 the model is likely to say the same."""
        if not self.props:
            return Raw()
        prompt = self._optional("/apply-template", said.request).get("prompt")
        if not prompt:
            return Raw()
        if said.finish in (None, "length"):  # It would only run on again, for as long.
            return Raw(prompt)
        spent = said.usage.get("completion_tokens", 0)
        body = {"model": self.name, "prompt": prompt, "temperature": 0, "return_tokens": True}
        reply = self._optional("/completion", body | {"n_predict": spent + RAW_SPARE_TOKENS})
        if tokens := reply.get("tokens"):  # The text alone lacks control tokens.
            reply |= self._optional("/detokenize", {"model": self.name, "tokens": tokens})
        return Raw(prompt, reply.get("content"))

    def _listen(self, said: Said) -> None:
        body = said.request | {"stream": True, "stream_options": {"include_usage": True}}
        for chunk in self._client.events("/v1/chat/completions", body):
            if error := chunk.get("error"):
                raise click.ClickException(error["message"])
            if chunk["model"] != self.name:
                reason = self._listing(self.name)["status"].get("error", "it is not available")
                raise click.ClickException(f"Its fallback {chunk['model']} answered: {reason}")
            _add_chunk(said, chunk)
            if len(said.text) > MAX_ANSWER_CHARACTERS:
                return

    def _listing(self, model: str) -> Json:
        listing: Json = self._client.call(f"/v1/models/{quote(model, safe='')}")
        return listing

    def _optional(self, path: str, body: Json | None = None) -> Json:
        with suppress(click.ClickException, ValueError):
            answer: Json = self._client.call(path, body)
            return answer
        return {}


def _add_chunk(said: Said, chunk: Json) -> None:
    said.usage = chunk.get("usage") or said.usage
    said.timings = chunk.get("timings") or said.timings
    for choice in chunk["choices"]:
        delta = choice["delta"]
        said.finish = choice["finish_reason"] or said.finish
        said.text += delta.get("content") or ""
        said.reasoning += delta.get("reasoning_content") or ""
        for part in delta.get("tool_calls") or ():
            if "id" in part:
                said.calls.append(Call(part["id"], part["function"]["name"], ""))
            said.calls[-1].arguments += part["function"]["arguments"]
