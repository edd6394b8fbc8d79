"""Finds and converts the images that llama-server cannot decode. This runs in the sandbox."""

import base64
import io
from functools import lru_cache

from gateway.chat.errors import bad_request

MAX_PIXELS = 50_000_000
FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP", "PPM", "PSD", "TGA")
"""In Pillow's names, those that llama-server decodes, and WebP."""


def decoded(data: str) -> bytes:
    """Base64 in either alphabet, with any line breaks and padding. Raises ValueError."""
    bare = "".join(data.split()).rstrip("=")
    return base64.b64decode(bare + "=" * (-len(bare) % 4), altchars="-_", validate=True)


def is_usable(source: str) -> bool:
    """Whether base64, bare or in a data URL, holds an image. Its pixels are not decoded."""
    from PIL import Image

    try:
        data = decoded(source.partition(";base64,")[2] if source.startswith("data:") else source)
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            image.verify()
            return image.format != "WEBP" or image.width * image.height <= MAX_PIXELS
    except Exception:  # Pillow's readers raise all kinds on a damaged file.
        return False


def is_webp(data: str) -> bool:
    start = base64.b64decode(data[:16])
    return start[:4] == b"RIFF" and start[8:] == b"WEBP"


@lru_cache(maxsize=32)  # A history brings the same screenshots with every turn.
def as_png(data: str) -> str:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(base64.b64decode(data)), formats=["WEBP"]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            png = io.BytesIO()
            image.save(png, "PNG", compress_level=1)
    except Image.DecompressionBombError:
        message = f"A WebP image has over {MAX_PIXELS:,} pixels. Scale it down."
        raise bad_request(message, "messages") from None
    except (OSError, ValueError):
        raise bad_request("A WebP image is damaged. Send it again.", "messages") from None
    return base64.b64encode(png.getvalue()).decode()
