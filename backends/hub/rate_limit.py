"""Waits out a hub's rate limit if it ends soon, and otherwise reports it.

Left alone, huggingface-hub gives up on a listing at once, and waits without bound for a file.
"""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, TypeVar

import huggingface_hub as hf
from huggingface_hub import constants
from huggingface_hub.utils._http import default_client_factory, parse_ratelimit_headers

from backends.job import Progress

LONGEST_WAIT_SECONDS = 60
UNSTATED_WAIT_SECONDS = 5
RETRIES = 3
T = TypeVar("T")


class RateLimited(Exception):
    """The hub answered 429."""

    def __init__(self, wait_seconds: int | None) -> None:
        when = f"in {wait_seconds} s" if wait_seconds else "later"
        super().__init__(
            f"{constants.ENDPOINT} refused the request because of its rate limit (status 429); "
            f"try again {when}. A token in HF_TOKEN or `hf-token` may have a higher limit"
        )
        self.wait_seconds = UNSTATED_WAIT_SECONDS if wait_seconds is None else wait_seconds


def with_patience(request: Callable[[], T]) -> T:
    """Make a call of huggingface-hub's, and make it again after each short rate limit."""
    _raise_on_every_429()
    for _ in range(RETRIES):
        try:
            return request()
        except RateLimited as limit:
            if limit.wait_seconds > LONGEST_WAIT_SECONDS:
                raise
            Progress(f"waiting {limit.wait_seconds} s for the hub's rate limit", 0)
            time.sleep(limit.wait_seconds)
    return request()


def stated_wait(headers: Mapping[str, str], now: float) -> int | None:
    """Seconds, by `Retry-After` in either of its forms, or else by Hugging Face's `RateLimit`."""
    retry_after = headers.get("retry-after", "").strip()
    if retry_after.isdecimal():
        return int(retry_after)
    with suppress(ValueError):
        return max(math.ceil(parsedate_to_datetime(retry_after).timestamp() - now), 0)
    limit = parse_ratelimit_headers(headers)
    return limit.reset_in_seconds if limit and not limit.remaining else None


@cache
def _raise_on_every_429() -> None:
    def check(response: Any) -> None:
        if response.status_code == 429:
            raise RateLimited(stated_wait(response.headers, time.time()))

    def new_client() -> Any:
        client = default_client_factory()
        client.event_hooks["response"].append(check)
        return client

    hf.set_client_factory(new_client)
