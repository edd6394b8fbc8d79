"""HTTP from a command to a running gateway."""

import json
import os
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, wraps
from typing import Any

import click
import httpx

from gateway.access.token_file import find_token, has_tokens_for
from gateway.cli.options import read_settings
from gateway.cli.terminal import printable
from gateway.settings import state_folder

# A load or a reply may take many minutes, so only connecting has a limit.
TIMEOUT = httpx.Timeout(None, connect=30)
KEY_HINT = "Commands read their key from LLAMA_GATEWAY_ADMIN_KEY or LLAMA_GATEWAY_API_KEY."
TRUST_HINT = "Give --url a name that it has, and put its authority's file in SSL_CERT_FILE."
# A gateway puts such an id on every answer, which tells it from other servers.
REQUEST_ID = re.compile(r"[0-9a-f]{24}")


class NoGateway(click.ClickException):
    """Nothing answers at the address, or another program does."""


class Conflict(click.ClickException):
    """The gateway allowed the request, and could not bring about what it asks."""


class Client:
    """Owns the gateway's address and key, and turns each failure into a message for the user."""

    def __init__(self, url: str | None) -> None:
        self.url = (url or read_settings({}).url_at("127.0.0.1")).rstrip("/")
        self.has_explicit_url = bool(url)
        headers = {"Content-Type": "application/json"}
        if key := first_key("LLAMA_GATEWAY_ADMIN_KEY", "LLAMA_GATEWAY_API_KEY", "LLAMA_API_KEY"):
            headers["Authorization"] = f"Bearer {key}"
        self._http = httpx.Client(
            headers=headers,
            timeout=TIMEOUT,
            trust_env=False,
            follow_redirects=True,
            verify=ssl.create_default_context(),  # The system's authorities, not httpx's own.
        )

    def close(self) -> None:
        self._http.close()

    @cached_property
    def admin_token(self) -> str | None:
        """The token of the gateway at this address, if this user started it with no keys."""
        try:
            url = httpx.URL(self.url)
            port = url.port or (443 if url.scheme == "https" else 80)
            if not has_tokens_for(state_folder(), port):
                return None
            # A name may stand for several addresses, and only a connection shows which answers.
            with self._http.stream("GET", f"{self.url}/health", follow_redirects=False) as response:
                connection = response.extensions["network_stream"]
                server = connection.get_extra_info("server_addr")[0]
                client = connection.get_extra_info("client_addr")[0]
                response.read()
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError):
            return None  # The request that follows reports what is wrong.
        return find_token(state_folder(), server, port, client)

    def call(self, path: str, body: object = None) -> Any:
        with self._open(path, body) as response:
            return json.loads(response.read())

    def call_if_running(self, path: str, body: object = None) -> Any:
        """None if there is no gateway at the default address. One at `--url` must answer."""
        try:
            return self.call(path, body)
        except NoGateway:
            if self.has_explicit_url:
                raise
            return None

    def events(self, path: str, body: object) -> Iterator[Any]:
        """The JSON objects of an event stream, as they come."""
        with self._open(path, body) as response:
            # `iter_lines` would also break at U+2028 and its like, which a model may write.
            unfinished = b""
            for received in response.iter_bytes():
                *lines, unfinished = (unfinished + received).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: {"):
                        yield json.loads(line.removeprefix(b"data: "))

    @contextmanager
    def _open(self, path: str, body: object) -> Iterator[httpx.Response]:
        if body is not None and not self.has_explicit_url:
            self.call("/health")  # A llama-server on our port would act on some of our requests.
        response = self._send(path, body)
        try:
            self._require_gateway(response)
            if response.status_code == httpx.codes.CONFLICT:
                raise Conflict(self._refusal(response))
            if not response.is_success:
                raise click.ClickException(self._refusal(response))
            yield response
        except httpx.HTTPError as error:
            raise click.ClickException(f"the answer of {self.url} broke off ({error})") from error
        finally:
            response.close()

    def _send(self, path: str, body: object) -> httpx.Response:
        if self.admin_token:
            self._http.headers["x-api-key"] = self.admin_token
        try:
            if body is None:
                request = self._http.build_request("GET", self.url + path)
            else:
                content = json.dumps(body)
                request = self._http.build_request("POST", self.url + path, content=content)
            return self._http.send(request, stream=True)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                message = f"the certificate of {self.url} is not trusted ({error}). {TRUST_HINT}"
                raise NoGateway(message) from error
            message = f"no gateway answers at {self.url} ({error}). Start one, or give --url."
            raise NoGateway(message) from error

    def _require_gateway(self, response: httpx.Response) -> None:
        request_id = response.headers.get("x-request-id", "")
        via_proxy = self.has_explicit_url and request_id  # A proxy may send its own id.
        if not (REQUEST_ID.fullmatch(request_id) or via_proxy):
            raise NoGateway(
                f"the server at {self.url} is not llama-gateway (it answered "
                f"{response.status_code}). Give --url the address of a gateway."
            )

    def _refusal(self, response: httpx.Response) -> str:
        try:
            message = printable(json.loads(response.read())["error"]["message"], prose=True)
        except (ValueError, KeyError, TypeError):
            message = f"{self.url} answered {response.status_code}"
        return f"{message} {KEY_HINT}" if response.status_code == 401 else message


def first_key(*variables: str) -> str:
    keys = next(filter(None, map(os.environ.get, variables)), "")
    return keys.split(",")[0].strip()


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    @click.option(
        "--url",
        envvar="LLAMA_GATEWAY_URL",
        help="The gateway's address. [default: http://127.0.0.1:8080]",
    )
    @wraps(command)
    def run(url: str | None, **arguments: Any) -> None:
        with closing(Client(url)) as client:
            command(client, **arguments)

    return run
