"""What starting any server takes: a port, an environment, and the cause of a failure."""

import os
import re
import socket
from collections.abc import Iterable

# Variables that are ours, or that would make the worker a router or move it off the
# address we give it.
WITHHELD_VARIABLES = re.compile(r"LLAMA_GATEWAY_|LLAMA_ARG_(HOST|PORT|API_|MODELS_|SSL_)")
ERROR_WORDS = re.compile(
    r"error|fail|invalid|unknown|unable|cannot|out of memory|assert|exception", re.IGNORECASE
)
# A file's path may hold any word, and so may a line that llama-server marks as information.
_NO_ERROR = re.compile(r"^[0-9.]+ I .*|(?<!\S)['\"]?/\S+")
SILENT_LOAD_SECONDS = 600
"""A load that gives no sign of life for this long has hung."""


def inherited_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not WITHHELD_VARIABLES.match(name)}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_taken(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return True
    return False


def is_error(line: str) -> bool:
    return bool(ERROR_WORDS.search(_NO_ERROR.sub("", line)))


def error_lines(log: Iterable[str]) -> str:
    """The last lines that mention an error, or else simply the last lines."""
    lines = list(log)[-60:]
    return "\n".join([line for line in lines if is_error(line)][-8:] or lines[-5:])
