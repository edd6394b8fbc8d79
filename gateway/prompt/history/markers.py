"""Keeps a client's text out of a model's control tokens, in a way that can be undone.

A marker gets one `¦` after its first character: `<|im_end|>` becomes `<¦|im_end|>`. Text that
already has that form gets one more, so unmasking always gives the original bytes. The same text is
always masked alike, so prompt caches hit.
"""

import re
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, TypeVar, cast

import msgspec

T = TypeVar("T")
BAR = "¦"
OLD_MEDIA_MARKER = "<__image__>"
"""Older llama-server builds read this text as one more image."""


class Mask:
    def __init__(self, tokens: Iterable[str]) -> None:
        tokens = sorted({token for token in tokens if len(token.strip()) > 1})
        anywhere = _beginnings(tokens, "")
        # Masking the inner of two nested markers breaks both.
        tokens = [token for token in tokens if not anywhere.search(token, 1)]
        self._maskable = _beginnings(tokens, f"{BAR}*")
        self._masked = _beginnings(tokens, f"{BAR}+")
        self._tokens = tokens
        self._firsts = {token[0] for token in tokens}
        self._partial = {token[:size] for token in tokens for size in range(1, len(token))}

    @cached_property
    def in_json(self) -> "Mask":
        """For the same markers as they stand in a JSON string."""
        return Mask(msgspec.json.encode(token)[1:-1].decode() for token in self._tokens)

    def finds(self, value: Any) -> bool:
        return self.in_json._maskable.search(msgspec.json.encode(value).decode()) is not None

    def mask(self, value: T) -> T:
        return _each_text(value, lambda text: self._maskable.sub(rf"\g<0>{BAR}", text))

    def unmask(self, value: T) -> T:
        return _each_text(
            value, lambda text: self.unmask_with_places(text)[0] if BAR in text else text
        )

    def unmask_with_places(self, text: str) -> tuple[str, list[int]]:
        """The original text, and where each of its markers begins."""
        starts = [found.start() for found in self._masked.finditer(text)]
        edges = zip([-2, *starts], [*starts, len(text)], strict=True)
        original = "".join(text[a + 2 : b + 1] for a, b in edges)
        return original, [start - count for count, start in enumerate(starts)]

    def unsettled(self, text: str) -> int:
        """Where the end of `text` could still grow into a masked marker, or else its length."""
        bar = text.rfind(BAR)
        first = len(text[: bar + 1].rstrip(BAR)) - 1
        if first >= 0 and text[first] + text[bar + 1 :] in self._partial:
            return first
        if text[-1:] in self._firsts:
            return len(text) - 1
        return len(text)


@lru_cache(maxsize=32)
def mask_for(tokens: str, tags: tuple[str, ...] = ()) -> Mask:
    """`tokens` is one text, with NUL between them, which is cheap to hash and to send."""
    return Mask([*tokens.split("\0"), *tags, OLD_MEDIA_MARKER])


def _beginnings(tokens: list[str], gap: str) -> re.Pattern[str]:
    """Matches the first character of any of the sorted tokens, with `gap` before its rest."""
    groups = groupby(tokens, lambda token: token[0])
    branches = [
        f"{re.escape(first)}(?={gap}{_trie([token[1:] for token in group])})"
        for first, group in groups
    ]
    return re.compile("|".join(branches) or "(?!)")


def _trie(texts: list[str]) -> str:
    """A flat alternation would try each of thousands of control tokens in turn."""
    if "" in texts:
        return ""
    if len(texts) == 1:
        return re.escape(texts[0])
    groups = groupby(texts, lambda text: text[0])
    branches = [re.escape(first) + _trie([text[1:] for text in group]) for first, group in groups]
    return f"(?:{'|'.join(branches)})"


def _each_text(value: T, change: Callable[[str], str]) -> T:
    if isinstance(value, dict):
        return cast(T, {change(key): _each_text(item, change) for key, item in value.items()})
    if isinstance(value, list):
        return cast(T, [_each_text(item, change) for item in value])
    if isinstance(value, msgspec.Struct):
        fields = [_each_text(item, change) for item in msgspec.structs.astuple(value)]
        return cast(T, type(value)(*fields))
    return cast(T, change(value)) if isinstance(value, str) else value
