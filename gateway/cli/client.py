"""HTTP from a command to a running gateway."""

import json
import os
import urllib.error
import urllib.request
from collections.abc import Callable
from functools import wraps
from http.client import HTTPException, HTTPResponse
from typing import Any

import click


class Client:
    def __init__(self, url: str | None) -> None:
        self.url = (
            url or f"http://127.0.0.1:{os.environ.get('LLAMA_GATEWAY_PORT') or 8080}"
        ).rstrip("/")
        keys = os.environ.get("LLAMA_GATEWAY_ADMIN_KEY") or os.environ.get(
            "LLAMA_GATEWAY_API_KEY", ""
        )
        self._key = keys.split(",")[0].strip()

    def open(self, path: str, body: object = None) -> HTTPResponse:
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {self._key}"} if self._key else {}
        )
        try:
            request = urllib.request.Request(
                self.url + path, None if body is None else json.dumps(body).encode(), headers
            )
            response: HTTPResponse = urllib.request.build_opener(
                urllib.request.ProxyHandler({})
            ).open(request)
        except urllib.error.HTTPError as error:
            try:
                message = json.load(error)["error"]["message"]
            except (ValueError, KeyError, TypeError):
                message = f"{self.url} answered {error.code}"
            hint = (
                " Commands read their key from LLAMA_GATEWAY_ADMIN_KEY or LLAMA_GATEWAY_API_KEY."
                if error.code == 401
                else ""
            )
            raise click.ClickException(printable(message) + hint) from error
        except (OSError, ValueError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise click.ClickException(
                f"no gateway answers at {self.url} ({cause}). Start one, or give --url."
            ) from error
        return response

    def call(self, path: str, body: object = None) -> Any:
        with self.open(path, body) as response:
            return json.load(response)


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    @click.option(
        "--url",
        envvar="LLAMA_GATEWAY_URL",
        help="The gateway's address. [default: http://127.0.0.1:8080]",
    )
    @wraps(command)
    def run(url: str | None, **arguments: Any) -> None:
        command(Client(url), **arguments)

    return run


def printable(text: str) -> str:
    """A model's or a worker's text must not reach the terminal as control codes."""
    return "".join(
        ascii(c)[1:-1] if (c < " " and c not in "\n\t") or "\x7f" <= c <= "\x9f" else c
        for c in text
    )
