"""Ollama's API."""

from litestar import post
from litestar.types import ASGIApp

from gateway.apis.exchange import exchange
from gateway.apis.ollama import replies


@post("/api/chat")
async def chat() -> ASGIApp:
    return exchange(replies.chat)


@post("/api/generate")
async def generate() -> ASGIApp:
    return exchange(replies.generate_text)


ROUTES = [chat, generate]
