"""How far a worker has come with a prompt."""

from dataclasses import dataclass

import msgspec

WORTH_FOLLOWING = 2048
"""Characters. A shorter prompt is done in one batch."""
_REPORT = b'"prompt_progress":'


@dataclass(slots=True)
class Progress:
    total: int = 0
    processed: int = 0
    cached: int = 0

    def take_from(self, payloads: list[bytes]) -> list[bytes]:
        """The payloads that are no report. Reports come before all others."""
        while payloads and _REPORT in payloads[0]:
            report = msgspec.json.decode(payloads[0])["prompt_progress"]
            self.total, self.processed = report["total"], report["processed"]
            self.cached = report.get("cache", 0)
            payloads = payloads[1:]
        return payloads
