"""The part of llama-server's HTTP interface that the gateway needs."""

import asyncio
import contextlib
import hmac
import os
import sys
import threading
import traceback
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from backends.engine.completion import Generation, Json
from backends.engine.context import Cancelled, Context
from backends.engine.errors import Refusal, lacking
from backends.engine.library import BUILD
from backends.engine.requests import Completion, Detokenize, Tokenize, decode

MAX_BODY = 256 << 20


class Server:
    def __init__(self, context: Context, options: Namespace, key: str) -> None:
        self._context, self._options, self._key = context, options, key
        self._inference = ThreadPoolExecutor(1, "inference")

    def run(self) -> None:
        app = web.Application(middlewares=[self._guard], client_max_size=MAX_BODY)
        app.add_routes(
            [
                web.get("/health", self._health),
                web.get("/props", self._props),
                web.post("/tokenize", self._tokenize),
                web.post("/detokenize", self._detokenize),
                web.post("/completion", self._completion),
                web.route("*", "/{rest:.*}", self._lacking),
            ]
        )
        # There is nothing to save, so SIGTERM keeps its default and ends even a long
        # evaluation at once.
        web.run_app(
            app,
            host=self._options.host,
            port=self._options.port,
            handle_signals=False,
            handler_cancellation=True,
            shutdown_timeout=0.1,
            access_log=None,
            print=lambda _: print(
                f"listening on {self._options.host}:{self._options.port}", file=sys.stderr
            ),
        )

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        given = bearer or request.headers.get("X-Api-Key", "")
        try:
            known = hmac.compare_digest(os.fsencode(given), os.fsencode(self._key))
            if self._key and not known and request.path != "/health":
                raise Refusal(401, "Invalid API Key")
            return await handler(request)
        except Refusal as refusal:
            return _json(refusal.body, refusal.status)

    async def _health(self, _: web.Request) -> web.Response:
        return _json({"status": "ok"})

    async def _props(self, _: web.Request) -> web.Response:
        return _json(
            {
                "default_generation_settings": {"n_ctx": self._context.size},
                "total_slots": 1,
                "model_path": os.path.abspath(self._options.model),
                "modalities": {"vision": False, "audio": False},
                "build_info": BUILD,
                "chat_route": False,
            }
        )

    async def _lacking(self, request: web.Request) -> web.Response:
        raise lacking(f"{request.method} {request.rel_url.raw_path}")

    async def _tokenize(self, request: web.Request) -> web.Response:
        body, vocabulary = decode(await request.read(), Tokenize), self._context.vocabulary

        def tokens() -> list[int] | list[Json]:
            ids = vocabulary.mixed(body.content, body.add_special, body.parse_special)
            if not body.with_pieces:
                return ids
            return [{"id": token, "piece": _shown(vocabulary.piece(token))} for token in ids]

        return _json({"tokens": await asyncio.to_thread(tokens)})

    async def _detokenize(self, request: web.Request) -> web.Response:
        body = decode(await request.read(), Detokenize)
        return _json(
            {"content": await asyncio.to_thread(self._context.vocabulary.text, body.tokens)}
        )

    async def _completion(self, request: web.Request) -> web.StreamResponse:
        body = decode(await request.read(), Completion)
        loop, cancelled = asyncio.get_running_loop(), threading.Event()
        events: asyncio.Queue[Json] = asyncio.Queue()
        self._inference.submit(
            self._generate,
            body,
            cancelled,
            lambda event: loop.call_soon_threadsafe(events.put_nowait, event),
        )
        try:
            # The status waits for the first event, which may be an error.
            event = await events.get()
            if "error" in event or not body.stream:
                return _json(event, event["error"]["code"] if "error" in event else 200)
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                while True:
                    await response.write(b"data: %b\n\n" % msgspec.json.encode(event))
                    if "error" in event or event["stop"]:
                        break
                    event = await events.get()
            return response
        finally:
            cancelled.set()

    def _generate(
        self, body: Completion, cancelled: threading.Event, send: Callable[[Json], object]
    ) -> None:
        if cancelled.is_set():
            return
        try:
            generation = Generation(self._context, body, self._options.n_predict)
            for event in (
                generation.events(cancelled) if body.stream else [generation.whole(cancelled)]
            ):
                send(event)
        except Cancelled:
            pass
        except Refusal as refusal:
            send(refusal.body)
        except Exception as error:
            traceback.print_exc()
            send(Refusal(500, f"{type(error).__name__}: {error}").body)


def _json(body: Json, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(body), status=status, content_type="application/json"
    )


def _shown(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)
