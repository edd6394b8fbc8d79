"""What an API provides to turn a turn's events into its own wire format."""

from typing import Protocol

from gateway.chat.errors import GatewayError
from gateway.chat.events import ClientEvent, Reply


class Encoder(Protocol):
    """Encodes one answer. Its first event is `Begin`, and it knows nothing but its events."""

    media_type: str
    """The content type of a streamed answer."""

    def encode(self, event: ClientEvent) -> bytes: ...

    def heartbeat(self) -> bytes:
        """What keeps a silent stream open. It may come before `Begin`."""

    def end(self) -> bytes: ...

    def fail(self, error: GatewayError) -> bytes:
        """The error that ends a stream. If a peer began the stream, no event came before."""

    def whole(self, replies: list[Reply]) -> object:
        """The JSON of an unstreamed answer. The encoder has been given `Begin` and nothing else."""
