"""Settings that a worker gets when its preset is silent and llama.cpp has a poor default."""

import os

from backends.errors import BackendError
from backends.gguf.info import read_info
from backends.gguf.purpose import architecture_value
from backends.hardware.cores import core_limit
from backends.placement.plan import Placement
from backends.programs.instructions import (
    build_number,
    cpu_flags,
    has_quiet_log,
    unused_instructions,
)

_Q4_K_FILE_TYPES = (14, 15)
_HAS_TILED_KERNELS = 12651
"""The oldest build that is known to have tiled kernels."""


def tuned_options(placement: Placement) -> dict[str, str]:
    """The placement's options, with our defaults for those that it lacks. It blocks."""
    variables = {*os.environ, *placement.env}
    defaults = {}
    if "LLAMA_ARG_THREADS" not in variables and (cores := core_limit()):
        defaults["threads"] = str(cores)
    if not variables & {"LLAMA_ARG_REPACK", "LLAMA_ARG_NO_REPACK"} and _is_faster_unpacked(
        placement
    ):
        defaults["repack"] = "false"
    if placement.devices and _hides_layers(placement.binary, variables):
        defaults["log-verbosity"] = "4"
    return defaults | dict(placement.options)


def _hides_layers(binary: str, variables: set[str]) -> bool:
    if variables & {"LLAMA_ARG_LOG_VERBOSITY", "LLAMA_LOG_VERBOSITY"}:
        return False
    return has_quiet_log(binary)


def _is_faster_unpacked(placement: Placement) -> bool:
    """Repacked weights bypass llama.cpp's tiled kernels, which were measured to be faster here."""
    if placement.devices or "avx2" not in cpu_flags() or "avx512f" in cpu_flags():
        return False
    try:
        metadata = read_info(placement.options.get("model", "")).metadata
    except BackendError:
        return False
    has_experts = architecture_value(metadata, "expert_count")
    if has_experts or metadata.get("general.file_type") not in _Q4_K_FILE_TYPES:
        return False
    binary = placement.binary
    return build_number(binary) >= _HAS_TILED_KERNELS and not unused_instructions(binary)
