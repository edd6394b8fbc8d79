"""The placement of a command, whose memory is what its preset declares. It blocks."""

from contextlib import suppress

from backends.cache import Cache
from backends.errors import BackendError, TooLarge
from backends.hardware.devices import Device, list_devices
from backends.hardware.memory import HOST, host_memory, size_text
from backends.placement.plan import Placement
from backends.programs.binaries import find_binary
from backends.spec import WorkerSpec


def place_command(
    cache: Cache, spec: WorkerSpec, default_binary: str | None, host_limit: int | None = None
) -> Placement:
    """Its GPU memory is counted against the cards in their order."""
    memory, needs = {HOST: host_memory(host_limit)}, {HOST: spec.memory}
    if spec.memory > memory[HOST].total:
        raise TooLarge(
            f"its `memory` is {size_text(spec.memory)}, "
            f"and this machine has {size_text(memory[HOST].total)}"
        )
    left = spec.gpu_memory
    for card in _cards(cache, default_binary) if left else ():
        if left and card.pool not in needs:
            memory[card.pool], needs[card.pool] = card.memory, min(left, card.memory.total)
            left -= needs[card.pool]
    return Placement(cache, "", "command", (), {}, {}, needs, memory)


def _cards(cache: Cache, default_binary: str | None) -> tuple[Device, ...]:
    with suppress(BackendError):
        if binary := find_binary(cache, default_binary):
            return list_devices(binary, {}, fresh=True)
    return ()
