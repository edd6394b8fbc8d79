"""The requests under which a worker has crashed, and those that are to blame."""

import time
from collections import OrderedDict

from gateway.chat.errors import GatewayError

REMEMBERED_REQUESTS = 4096
BLAME_SECONDS = 600


class CrashRecord:
    """Owns one deployment's suspects, by the hash of their bodies.

    All that were running at a crash are suspects. Each then runs alone, on a worker that has just
    shown that it can compute, so a second crash is its own doing. The cause may pass or be mended,
    so after a while, or a pardon, the request is only a suspect again.
    """

    def __init__(self) -> None:
        self._guilty_until: OrderedDict[int, float] = OrderedDict()

    def is_suspect(self, body_hash: int) -> bool:
        return body_hash in self._guilty_until

    def is_guilty(self, body_hash: int) -> bool:
        return self._guilty_until.get(body_hash, 0) > time.monotonic()

    def note_crash(self, body_hash: int, ran_as_suspect: bool) -> None:
        self._guilty_until.setdefault(body_hash, 0)
        if ran_as_suspect:
            self._guilty_until[body_hash] = time.monotonic() + BLAME_SECONDS
        if len(self._guilty_until) > REMEMBERED_REQUESTS:
            self._guilty_until.popitem(last=False)

    def pardon(self) -> None:
        self._guilty_until = OrderedDict.fromkeys(self._guilty_until, 0)

    def clear(self, body_hash: int) -> None:
        self._guilty_until.pop(body_hash, None)


def crash_refusal(worker: str) -> GatewayError:
    message = (
        f"This request crashed the worker of {worker!r} twice, so it is refused. Change its "
        f"grammar, media or sampling settings. `llama-gateway logs {worker}` shows the crash, "
        f"and after `llama-gateway load {worker}` the request is tried again."
    )
    return GatewayError(400, message, code="request_crashes_worker")
