"""Tells from a GGUF's header whether the whole file is there."""

import math
import os
import time
from collections.abc import Mapping

from backends.errors import BackendError
from backends.gguf.header import HeaderError, Tensor, read_tensors
from backends.gguf.shards import shard_names

SETTLE_SECONDS = 1
"""A file that was written more recently than this may still be growing."""
_GGUF_OPTIONS = ("model", "mmproj", "model-draft")
_BLOCKS = {
    0: (1, 4),  # F32
    1: (1, 2),  # F16
    2: (32, 18),  # Q4_0
    3: (32, 20),  # Q4_1
    6: (32, 22),  # Q5_0
    7: (32, 24),  # Q5_1
    8: (32, 34),  # Q8_0
    10: (256, 84),  # Q2_K
    11: (256, 110),  # Q3_K
    12: (256, 144),  # Q4_K
    13: (256, 176),  # Q5_K
    14: (256, 210),  # Q6_K
    16: (256, 66),  # IQ2_XXS
    17: (256, 74),  # IQ2_XS
    18: (256, 98),  # IQ3_XXS
    19: (256, 50),  # IQ1_S
    20: (32, 18),  # IQ4_NL
    21: (256, 110),  # IQ3_S
    22: (256, 82),  # IQ2_S
    23: (256, 136),  # IQ4_XS
    29: (256, 56),  # IQ1_M
    30: (1, 2),  # BF16
    39: (32, 17),  # MXFP4
}
"""Values and bytes in one block, by ggml's number for a tensor type.

The gguf package has this table too, but importing it would load numpy into the gateway.
"""


def gguf_paths(options: Mapping[str, str]) -> list[str]:
    """The files that a worker with these options loads weights from."""
    named = [options[name] for name in _GGUF_OPTIONS if options.get(name)]
    return [shard for path in named for shard in shard_names(path)]


def require_whole(path: str, wait: bool = True) -> None:
    """Raises BackendError for a file that no worker could load. It can `wait` for a copy to end."""
    while True:
        try:
            return _check(path)
        except OSError as error:
            raise BackendError(f"cannot read {path}: {error.strerror}") from error
        except ValueError as error:
            if not (wait and 0 <= time.time() - os.path.getmtime(path) < SETTLE_SECONDS):
                message = f"{path} is not a usable GGUF file: {error}; download or copy it again"
                raise BackendError(message) from error
        time.sleep(SETTLE_SECONDS / 4)


def _check(path: str) -> None:
    size = os.path.getsize(path)
    needed = max(map(_end_of, read_tensors(path)), default=0)
    if size < needed:
        raise HeaderError(f"it is truncated, at {size:,} of {needed:,} bytes")


def _end_of(tensor: Tensor) -> int:
    """The offset at which a tensor's data ends. For an unknown type, it is where it starts."""
    values, size = _BLOCKS.get(tensor.kind, (1, 0))
    return tensor.start + math.prod(tensor.shape) // values * size
