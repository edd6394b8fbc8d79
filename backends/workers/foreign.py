"""HTTP to an OpenAI-compatible server that is not llama.cpp."""

import logging
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from backends.errors import WorkerRefused
from backends.workers.connection import Connection, Json
from backends.workers.foreign_fields import foreign_fields
from backends.workers.foreign_negotiation import Lesson, Negotiation, own_words
from backends.workers.foreign_servers import profile_of
from backends.workers.foreign_text import TEXT_ROUTES, text_body, text_chunks
from backends.workers.identify import Server
from backends.workers.too_long import in_our_terms

logger = logging.getLogger(__name__)
MOST_REMEMBERED = 64


class ForeignConnection(Connection):
    """Speaks only OpenAI's routes, and owns what the server has been proved to refuse or want."""

    is_watched = False
    """Hosted servers count every call, and some local ones answer nothing while they work."""

    def __init__(self, url: str, api_key: str | None, stall_seconds: float, server: Server) -> None:
        super().__init__(url, api_key, stall_seconds, server.model)
        self._query = ""
        self._server = server
        self._profile = profile_of(url, server.listed.get("owned_by"))
        self.may_charge = self._profile.may_charge
        self._lessons: set[Lesson] = set()
        self._reported: set[str] = set()

    async def probe(self) -> None:
        with suppress(WorkerRefused):
            await self.call_for_bytes("/v1/models")

    async def call_for_bytes(self, path: str, body: Json | None = None) -> bytes:
        self._require_route(path)
        try:
            return await super().call_for_bytes(path, body and self._fitted(body))
        except WorkerRefused as refusal:
            raise in_our_terms(refusal, own_words(refusal, body or {})) from None

    def stream(self, path: str, body: Json) -> AsyncGenerator[list[bytes], None]:
        if path in TEXT_ROUTES:
            return text_chunks(self._negotiated("/v1/completions", text_body(body)))
        return self._negotiated(path, body)

    async def _negotiated(self, path: str, body: Json) -> AsyncGenerator[list[bytes], None]:
        """A refused request has no price, so it may be sent again as the refusal asks."""
        self._require_route(path)
        demands = self._profile.demands if "messages" in body else ()
        negotiation = Negotiation(self._fitted(body), demands, self._lessons)
        while True:
            try:
                async with aclosing(super().stream(path, negotiation.body)) as reads:
                    async for payloads in reads:
                        self._learn(negotiation)
                        yield payloads
                return
            except WorkerRefused as refusal:  # It comes before any payload.
                if not negotiation.has_answer_to(refusal):
                    raise in_our_terms(refusal, own_words(refusal, body)) from None

    def _learn(self, negotiation: Negotiation) -> None:
        for lesson in negotiation.accepted():
            if len(self._lessons) < MOST_REMEMBERED:
                self._lessons.add(lesson)
            if lesson.remedy.drops:
                self._report(lesson.remedy.drops, "its server refuses it")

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
        body, left_out = foreign_fields(body, self._profile)
        for name in left_out:
            self._report(name, "only llama.cpp has it")
        return body

    def _report(self, name: str, why: str) -> None:
        if name not in self._reported and len(self._reported) < MOST_REMEMBERED:
            self._reported.add(name)
            logger.warning("%.100r is left out of requests for %s, since %s", name, self.model, why)
