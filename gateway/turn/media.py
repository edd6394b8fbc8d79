"""Images and sounds as the base64 that a worker takes. It is never given a URL or a path."""

import asyncio
import base64

import httpx

from backends.transport import Transport, system_certificates
from gateway.chat.errors import bad_request
from gateway.chat.messages import Image, Media
from gateway.prompt.history.images import as_png, decoded, is_webp
from gateway.sandbox.parent import Sandbox

MAX_BYTES = 20 << 20
FETCH_SECONDS = 20
MAX_REDIRECTS = 10
MAX_PORT = 65535
IMAGE_KINDS = {"/9j/": "jpeg", "R0lG": "gif"}
"""Image types by how their base64 begins. llama.cpp ignores the type, but other servers do not."""


async def inline_media(part: Media, sandbox: Sandbox) -> str:
    """Return the part's data, and store it in the part. Any URL has already been allowed."""
    text = part.source
    if not text:
        kind = "image_url" if isinstance(part, Image) else "input_audio"
        raise bad_request(f"An `{kind}` part has no data.", "messages")
    if text.startswith(("http://", "https://")):
        data = await _fetch(text)
    elif text.startswith("data:") and ";base64," in text:
        data = _canonical(text.partition(";base64,")[2])
    elif ":" in text:
        raise bad_request(
            "Send media as a base64 data URL. Local files cannot be read.", "messages"
        )
    else:
        data = _canonical(text)
    if is_webp(data):
        data = await sandbox.run("images", as_png, data)
    kind = IMAGE_KINDS.get(data[:4], "png")
    part.source = f"data:image/{kind};base64,{data}" if isinstance(part, Image) else data
    return data


def _canonical(data: str) -> str:
    """llama-server stops decoding at a line break or URL-safe letter, and uses what it has."""
    try:
        raw = decoded(data)
    except ValueError as error:
        raise bad_request(
            "The data of an image or a sound is not valid base64.", "messages"
        ) from error
    return base64.b64encode(raw).decode()


async def _fetch(url: str) -> str:
    try:
        # httpx's own timeout is for each read, so a slow drip would never meet it.
        async with asyncio.timeout(FETCH_SECONDS):
            return base64.b64encode(await _download(url)).decode()
    except TimeoutError as error:
        raise bad_request(f"Cannot fetch {url[:200]}: it took too long", "messages") from error
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        cause = str(error) or type(error).__name__
        raise bad_request(f"Cannot fetch {url[:200]}: {cause}", "messages") from error


async def _download(url: str) -> bytearray:
    body = bytearray()
    # A client's URL gets none of this machine's proxies or `.netrc` passwords.
    client = httpx.AsyncClient(
        transport=Transport(verify=system_certificates()),
        trust_env=False,
        timeout=None,
        follow_redirects=True,
        max_redirects=MAX_REDIRECTS,
        # A compressed body could grow far past the limit in one read.
        headers={"accept-encoding": "identity"},
        event_hooks={"request": [_check_port], "response": [_skip_redirect_body]},
    )
    async with client, client.stream("GET", url) as response:
        if not response.is_success:
            raise ValueError(f"it answered with status {response.status_code}")
        if response.headers.get("content-encoding", "identity") != "identity":
            raise ValueError("it sent a compressed body, which was not asked for")
        async for data in response.aiter_raw():
            body += data
            if len(body) > MAX_BYTES:
                message = f"The media at {url[:200]} is over {MAX_BYTES >> 20} MiB."
                raise bad_request(message, "messages")
    return body


async def _check_port(request: httpx.Request) -> None:
    if not 0 <= (request.url.port or 0) <= MAX_PORT:
        raise ValueError("its port is out of range")


async def _skip_redirect_body(response: httpx.Response) -> None:
    """httpx would otherwise read a redirect's body whole, with no limit."""
    if response.has_redirect_location and isinstance(response.stream, httpx.AsyncByteStream):
        await response.stream.aclose()
        response.stream = httpx.ByteStream(b"")
