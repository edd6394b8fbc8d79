"""What an API provides to turn a turn's events into its own wire format."""

from typing import Protocol

from gateway.chat.errors import GatewayError
from gateway.chat.events import ClientEvent, Reply


class Encoder(Protocol):
    """It knows only the events that it is given, of which `Begin` is the first."""

    media_type: str
    """Of the stream."""

    def encode(self, event: ClientEvent) -> bytes: ...

    def heartbeat(self) -> bytes:
        """What keeps a silent stream open. It may come before `Begin`."""

    def end(self) -> bytes: ...

    def fail(self, error: GatewayError) -> bytes:
        """The last bytes of a stream that cannot go on, here or on a peer."""

    def whole(self, replies: list[Reply]) -> object:
        """The JSON of an unstreamed answer. The encoder has been given `Begin` and nothing else."""
