"""Finds the requests that crash a worker, so that they can be refused."""

import time
from collections import OrderedDict

from gateway.chat.errors import GatewayError

REMEMBERED_REQUESTS = 4096
BLOCK_SECONDS = 600


class CrashRecord:
    """Owns one deployment's suspect and blocked requests, by the hash of their bodies.

    Every request that was running at a crash is a suspect. A suspect runs alone, on a worker that
    has passed a self-test, so a second crash proves that it is the cause, and it is blocked. The
    cause may be fixed later, so a block ends after `BLOCK_SECONDS` and leaves a suspect.
    """

    def __init__(self) -> None:
        self._blocked_until: OrderedDict[int, float] = OrderedDict()

    def is_suspect(self, body_hash: int) -> bool:
        return body_hash in self._blocked_until

    def is_blocked(self, body_hash: int) -> bool:
        return self._blocked_until.get(body_hash, 0) > time.monotonic()

    def note_crash(self, body_hash: int, ran_as_suspect: bool) -> None:
        self._blocked_until.setdefault(body_hash, 0)
        if ran_as_suspect:
            self._blocked_until[body_hash] = time.monotonic() + BLOCK_SECONDS
        if len(self._blocked_until) > REMEMBERED_REQUESTS:
            self._blocked_until.popitem(last=False)

    def unblock_all(self) -> None:
        self._blocked_until = OrderedDict.fromkeys(self._blocked_until, 0)

    def forget(self, body_hash: int) -> None:
        self._blocked_until.pop(body_hash, None)


def crash_refusal(worker: str) -> GatewayError:
    message = (
        f"This request crashed the worker of {worker!r} twice, so it is refused. Change its "
        f"grammar, media or sampling settings. `llama-gateway logs {worker}` shows the crash, "
        f"and after `llama-gateway load {worker}` the request is tried again."
    )
    return GatewayError(400, message, code="request_crashes_worker")
