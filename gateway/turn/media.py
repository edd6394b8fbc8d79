"""Images and sounds as the base64 that a worker takes. A worker is never given a URL or a path."""

import base64

import aiohttp

from gateway.chat.errors import bad_request
from gateway.chat.request import Json

MAX_BYTES = 20 << 20
FETCH_SECONDS = 20


async def inline_media(part: Json, may_fetch: bool) -> str:
    """The part's data. A part that gave a URL is changed to hold the data."""
    kind = part["type"]
    source = part.get(kind)
    text = source.get("data") or source.get("url") if isinstance(source, dict) else source
    if not isinstance(text, str) or not text:
        raise bad_request(f"An `{kind}` part has no data.", "messages")
    if text.startswith(("http://", "https://")):
        if not may_fetch:
            raise bad_request(
                "Send media as a base64 data URL, or set `fetch-media = true` in the preset.",
                "messages",
            )
        data = await _fetch(text)
    elif text.startswith("data:") and ";base64," in text:
        data = _canonical(text.partition(";base64,")[2])
    elif ":" in text:
        raise bad_request(
            "Send media as a base64 data URL. Local files cannot be read.", "messages"
        )
    else:
        data = _canonical(text)
    audio_format = source.get("format", "wav") if isinstance(source, dict) else "wav"
    # llama-server tells the real format from the bytes.
    part[kind] = (
        {"url": f"data:image/png;base64,{data}"}
        if kind == "image_url"
        else {"data": data, "format": audio_format}
    )
    return data


def _canonical(data: str) -> str:
    """llama-server stops decoding at the first line break or URL-safe letter, and uses the part that it has."""
    bare = "".join(data.split()).rstrip("=")
    try:
        raw = base64.b64decode(bare + "=" * (-len(bare) % 4), altchars="-_", validate=True)
    except ValueError as error:
        raise bad_request(
            "The data of an image or a sound is not valid base64.", "messages"
        ) from error
    return base64.b64encode(raw).decode()


async def _fetch(url: str) -> str:
    body = bytearray()
    try:
        async with aiohttp.request(
            "GET", url, timeout=aiohttp.ClientTimeout(FETCH_SECONDS), raise_for_status=True
        ) as response:
            async for data in response.content.iter_any():
                body += data
                if len(body) > MAX_BYTES:
                    raise bad_request(
                        f"The media at {url[:200]} is over {MAX_BYTES >> 20} MiB.", "messages"
                    )
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise bad_request(
            f"Cannot fetch {url[:200]}: {str(error) or 'it took too long'}", "messages"
        ) from error
    return base64.b64encode(body).decode()
