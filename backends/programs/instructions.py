"""The vector instructions that this processor has, and those that a build uses."""

import hashlib
import os
import platform
import re
import subprocess
from functools import cache, lru_cache
from pathlib import Path

PROBE_SECONDS = 60
PROBE_TRIES = 5
"""On a busy machine, some builds exit before their logging thread has written anything."""

# Those that decide the speed: llama.cpp's name for each, and Linux's.
_INSTRUCTIONS = {
    "AVX": "avx",
    "AVX2": "avx2",
    "FMA": "fma",
    "F16C": "f16c",
    "AVX512": "avx512bw",
    "DOTPROD": "asimddp",
    "MATMUL_INT8": "i8mm",
}
_FLAGS_LINE = re.compile(r"^(?:flags|Features)\s*:(.*)$", re.MULTILINE)
_COMPILER_FLAGS = ("sse", "ssse", "avx", "amx", "fma", "f16c", "bmi", "asimd", "i8mm", "sve", "sme")


@cache
def cpu_flags() -> frozenset[str]:
    """Empty where the system does not say, as on macOS, whose builds are all made for the chip."""
    cpuinfo = Path("/proc/cpuinfo")
    line = _FLAGS_LINE.search(cpuinfo.read_text()) if cpuinfo.exists() else None
    return frozenset(line[1].split() if line else ())


def cpu_kind() -> str:
    """Equal on machines that can run each other's native builds, as when a cache is shared."""
    flags = sorted(flag for flag in cpu_flags() if flag.startswith(_COMPILER_FLAGS))
    return hashlib.sha256(repr((platform.machine(), flags)).encode()).hexdigest()[:8]


def unused_instructions(binary: str) -> list[str]:
    """What this processor has and the build does not use. Empty if the build does not say."""
    offered = [name for name, flag in _INSTRUCTIONS.items() if flag in cpu_flags()]
    if not offered:
        return []
    line = re.search(r"system_info: .*", _start_log(binary))
    used = re.findall(r"(\w+) = 1\b", line[0]) if line else []
    return [name for name in offered if name not in used] if used else []


def build_number(binary: str) -> int:
    """What the build says it is, or 0. One made without git's history says a small number."""
    found = re.search(r"\bbuild:? ([0-9]{1,9}) \(", _start_log(binary))
    return int(found[1]) if found else 0


def has_quiet_log(binary: str) -> bool:
    """Whether a load's details are at level 4. Older builds show them at 3, and prompts at 4."""
    return "adjust with the `-lv N`" in _start_log(binary)


def _start_log(binary: str) -> str:
    try:
        return _probe(binary, os.stat(binary).st_mtime_ns)
    except (OSError, subprocess.TimeoutExpired):
        return ""


@lru_cache(maxsize=32)
def _probe(binary: str, _modified: int) -> str:
    # No flag prints the instructions. A server logs them as it starts, and then fails.
    env = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    for _ in range(PROBE_TRIES):
        done = subprocess.run(
            [binary, "--verbose", "--model", os.devnull],
            env=env | {"LLAMA_ARG_HOST": "127.0.0.1", "LLAMA_ARG_PORT": "0"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=PROBE_SECONDS,
        )
        if b"system_info" in done.stdout:
            break
    return done.stdout.decode(errors="replace")
