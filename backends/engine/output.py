"""From the bytes of tokens to the text that may be sent."""

import codecs


class Output:
    """Holds back an incomplete character, and what may become a stop word."""

    def __init__(self, stops: str | list[str]) -> None:
        self._stops = [stop for stop in ([stops] if isinstance(stops, str) else stops) if stop]
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self.stopping_word = ""

    def add(self, piece: bytes) -> None:
        self._held += self._decoder.decode(piece)
        if hits := [(self._held.index(stop), stop) for stop in self._stops if stop in self._held]:
            at, self.stopping_word = min(hits)
            self._held = self._held[:at]

    @property
    def mid_character(self) -> bool:
        return bool(self._decoder.getstate()[0])

    def take(self, last: bool) -> str:
        held = self._held
        starts = range(len(held) if self._stops and not last else 0)
        end = next(
            (at for at in starts if any(stop.startswith(held[at:]) for stop in self._stops)),
            len(held),
        )
        self._held = held[end:]
        return held[:end]
