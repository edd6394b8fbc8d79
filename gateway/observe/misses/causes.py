"""A cache miss as the log and the inspector show it."""

from typing import Literal, NotRequired, TypedDict

Cause = Literal[
    "system_changed",
    "tools_changed",
    "history_changed",
    "thoughts_dropped",
    "evicted",
    "not_restorable",
]
OWN_CACHE = "the request has `cache_prompt: false`"


class CacheMiss(TypedDict):
    tokens: int
    cause: Cause
    message_index: NotRequired[int]
    reason: NotRequired[str]
