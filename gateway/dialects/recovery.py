"""How often, and how firmly, a turn that ended too early is continued."""

from collections.abc import Iterable

from gateway.chat.events import Recovery
from gateway.chat.request import Json
from gateway.dialects.generation import with_bias

END_BIASES = (-15.0, -30.0)


class RecoveryBudget:
    def __init__(self, enabled: bool) -> None:
        self._biases = list(END_BIASES) if enabled else []
        self.bias: float | None = None

    def take(self, kind: str) -> Recovery | None:
        if not self._biases:
            return None
        self.bias = self._biases.pop(0)
        return Recovery(kind)

    def against_ending(self, body: Json, ends: Iterable[int]) -> Json:
        return body if self.bias is None else with_bias(body, sorted(ends), self.bias)
