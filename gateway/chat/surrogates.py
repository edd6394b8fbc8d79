"""Half an emoji, which JavaScript makes when it cuts a text, is valid JSON but not Unicode."""

import re

_LONE = re.compile(
    rb"\\u[dD](?:[89abAB]\w\w(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]\w\w\\u[dD])[c-fC-F]\w\w)"
)
_BACKSLASH, _STAND_IN = rb"\\", b"\xff\xff"  # This byte never occurs in UTF-8.


def mend_surrogates(json_bytes: bytes) -> bytes:
    """Each lone surrogate becomes U+FFFD. The bytes must be UTF-8."""
    masked = json_bytes.replace(_BACKSLASH, _STAND_IN)
    return _LONE.sub(rb"\\ufffd", masked).replace(_STAND_IN, _BACKSLASH)


def without_lone_surrogates(json_text: str) -> str:
    mended = mend_surrogates(json_text.encode(errors="surrogatepass"))
    return mended.decode(errors="surrogatepass")
