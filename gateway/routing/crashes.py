"""The requests under which a worker has crashed, and those that are to blame."""

from collections import OrderedDict

from gateway.chat.errors import GatewayError

REMEMBERED_REQUESTS = 4096


class CrashRecord:
    """Owns one deployment's suspects, by the hash of their bodies.

    All that were running at a crash are suspects. Each then runs alone, on a worker that has just
    shown that it can compute, so a second crash is its own doing.
    """

    def __init__(self) -> None:
        self._is_guilty: OrderedDict[int, bool] = OrderedDict()

    def is_suspect(self, body_hash: int) -> bool:
        return body_hash in self._is_guilty

    def is_guilty(self, body_hash: int) -> bool:
        return self._is_guilty.get(body_hash, False)

    def note_crash(self, body_hash: int, ran_as_suspect: bool) -> None:
        self._is_guilty[body_hash] = ran_as_suspect or self.is_guilty(body_hash)
        if len(self._is_guilty) > REMEMBERED_REQUESTS:
            self._is_guilty.popitem(last=False)

    def clear(self, body_hash: int) -> None:
        self._is_guilty.pop(body_hash, None)


def crash_refusal(worker: str) -> GatewayError:
    message = (
        f"This request crashed the worker of {worker!r} twice, so it is refused. Change its "
        f"grammar, media or sampling settings. `llama-gateway logs {worker}` shows the crash."
    )
    return GatewayError(400, message, code="request_crashes_worker")
