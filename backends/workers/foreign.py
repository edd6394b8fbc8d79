"""HTTP to an OpenAI-compatible server that is not llama.cpp."""

import logging
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from backends.errors import WorkerRefused
from backends.workers.connection import Connection, Json
from backends.workers.foreign_demands import DEMANDS, Demand
from backends.workers.foreign_fields import foreign_fields
from backends.workers.foreign_text import TEXT_ROUTES, text_body, text_chunks
from backends.workers.identify import Server
from backends.workers.too_long import TOO_LONG, in_our_terms

logger = logging.getLogger(__name__)
MOST_REMEMBERED = 64
_OPTIONAL = {
    "reasoning_content": re.compile(r"reasoning_content(?!.*(must|required|missing))"),
    "reasoning_effort": re.compile(r"reasoning[_. ]?(effort|value)|think", re.IGNORECASE),
    **{
        name: re.compile(name)
        for name in ("chat_template_kwargs", "stream_options", "parallel_tool_calls")
    },
}
"""What a request can do without, and how a server says that it does not take it."""
_LIMIT_TOO_HIGH = re.compile(r"max_(completion_)?tokens.* (too large|less than|at most|exceed)")


class ForeignConnection(Connection):
    """Speaks only OpenAI's routes, and owns what the server has been found to refuse or want."""

    is_watched = False
    """Hosted servers count every call, and some local ones answer nothing while they work."""

    def __init__(self, url: str, api_key: str | None, stall_seconds: float, server: Server) -> None:
        super().__init__(url, api_key, stall_seconds, server.model)
        self._query = ""
        self._server = server
        self._refused: set[tuple[str, str]] = set()
        self._demands: set[Demand] = set()
        self._reported: set[str] = set()

    async def probe(self) -> None:
        with suppress(WorkerRefused):
            await self.call_for_bytes("/v1/models")

    async def call_for_bytes(self, path: str, body: Json | None = None) -> bytes:
        self._require_route(path)
        try:
            return await super().call_for_bytes(path, body and self._fitted(body))
        except WorkerRefused as refusal:
            raise in_our_terms(refusal) from None

    def stream(self, path: str, body: Json) -> AsyncGenerator[list[bytes], None]:
        if path in TEXT_ROUTES:
            return text_chunks(self._negotiated("/v1/completions", text_body(body)))
        return self._negotiated(path, body)

    async def _negotiated(self, path: str, body: Json) -> AsyncGenerator[list[bytes], None]:
        """No server says which fields it takes, so one that it refuses by name is left out."""
        self._require_route(path)
        body = self._fitted(body)
        while True:
            met = set(self._demands)
            try:
                async with aclosing(super().stream(path, _meeting(met, body))) as reads:
                    async for payloads in reads:
                        yield payloads
                return
            except WorkerRefused as refusal:  # It comes before any payload.
                said = str(refusal.error)
                self._demands |= {each for each in DEMANDS if each.complaint.search(said)}
                if self._demands != met:
                    continue
                if (plainer := self._without_refused(body, refusal)) == body:
                    raise in_our_terms(refusal) from None
                body = plainer

    def _address(self, path: str) -> str:
        return super()._address(re.sub("^/v1(?=/)", self._server.root, path))

    def _require_route(self, path: str) -> None:
        if not path.startswith("/v1/"):
            message = (
                f"This needs llama.cpp's {path}, and the model's server is no llama-server. "
                "An admin can reach the routes that it has under /upstream."
            )
            raise WorkerRefused(400, {"message": message})

    def _fitted(self, body: Json) -> Json:
        body, left_out = foreign_fields(body, self._server.listed.get("owned_by"))
        for name in left_out:
            self._report(name, "only llama.cpp has it")
        for name in _OPTIONAL:
            if _setting(body, name) in self._refused:
                body = _without(body, name)
        return body

    def _without_refused(self, body: Json, refusal: WorkerRefused) -> Json:
        said = str(refusal.error)
        if refusal.status not in (400, 413, 422):
            return body
        if TOO_LONG.search(said) or _LIMIT_TOO_HIGH.search(said):
            # If the prompt alone fits, the server's own limit ends the reply before this one.
            return _without(_without(body, "max_tokens"), "max_completion_tokens")
        for name, complaint in _OPTIONAL.items():
            if complaint.search(said) and (plainer := _without(body, name)) != body:
                if len(self._refused) < MOST_REMEMBERED:
                    self._refused.add(_setting(body, name))
                self._report(name, f"its server refuses it: {refusal}")
                return plainer
        return body

    def _report(self, name: str, why: str) -> None:
        if name not in self._reported and len(self._reported) < MOST_REMEMBERED:
            self._reported.add(name)
            logger.warning("%.100r is left out of requests for %s, since %s", name, self.model, why)


def _setting(body: Json, name: str) -> tuple[str, str]:
    return name, str(body.get(name))[:200]


def _without(body: Json, name: str) -> Json:
    plainer = {key: value for key, value in body.items() if key != name}
    if name == "reasoning_content" and "messages" in body:
        plainer["messages"] = [_without(message, name) for message in body["messages"]]
    return plainer


def _meeting(demands: set[Demand], body: Json) -> Json:
    for demand in demands:
        body = demand.met(body)
    return body
