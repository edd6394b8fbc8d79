"""Asks llama-server what a load would take on each device, without loading it. It blocks.

llama-server's router asks its children in the same way. The answer leaves out the projector and
the draft model.
"""

import os
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from backends.cache import Cache
from backends.errors import BackendError
from backends.hardware.devices import Device
from backends.hardware.memory import HOST
from backends.placement import measured
from backends.programs.flags import arguments, binary_flags

TIMEOUT = 60
_ROLE = {"LLAMA_SERVER_ROUTER_PORT": "0", "LLAMA_SERVER_CHILD_ROLE": "measure"}
_ANSWER = b"cmd_child_to_router:state:"
# A wrapper that runs a container does not pass the role on. The server then ends before it loads
# anything, since it cannot listen at this address.
_NOWHERE = "/dev/null/measure.sock"
# With `fit` off, the answer does not depend on what is free at the moment.
_QUESTION = {"fit": "off", "offline": "true", "host": _NOWHERE}


class _Row(msgspec.Struct):
    name: str
    model: int
    context: int
    compute: int


class _Sizes(msgspec.Struct):
    devices: list[_Row]


class _Payload(msgspec.Struct):
    max: _Sizes


class _Answer(msgspec.Struct):
    payload: _Payload


def can_forecast(binary: str) -> bool:
    """The router's flag is there in the builds whose children can measure."""
    try:
        return "models-memory-margin" in binary_flags(binary)
    except BackendError:
        return False


def forecast(
    cache: Cache,
    binary: str,
    options: Mapping[str, str],
    env: Mapping[str, str],
    devices: Sequence[Device],
) -> dict[str, int] | None:
    """Bytes by memory pool if nothing is cut or moved, or None if the build cannot say."""
    if not os.path.isfile(options.get("model", "")) or not can_forecast(binary):
        return None
    pools = {device.name: device.pool for device in devices}
    key = measured.load_key(binary, options, "forecast", env, pools)
    if known := measured.recall(cache, key):
        return known
    rows = _ask(binary, options, env)
    if not any(row.name in pools for row in rows):
        return None
    sizes = Counter({HOST: 0})
    for row in rows:
        sizes[pools.get(row.name, HOST)] += row.model + row.context + row.compute
    measured.remember(cache, key, sizes)
    return dict(sizes)


def _ask(binary: str, options: Mapping[str, str], env: Mapping[str, str]) -> list[_Row]:
    try:
        done = subprocess.run(
            [binary, *arguments({**options, **_QUESTION}, binary_flags(binary))],
            env={**os.environ, **env, **_ROLE},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT,
        )
        answer = done.stdout.partition(_ANSWER)[2].partition(b"\n")[0]
        return msgspec.json.decode(answer, type=_Answer).payload.max.devices
    except (OSError, ValueError, subprocess.TimeoutExpired, msgspec.DecodeError):
        return []  # The load itself says what is wrong.
