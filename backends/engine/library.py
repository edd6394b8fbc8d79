"""What llama.cpp has once for each process: its log and its devices."""

import ctypes
import sys
from dataclasses import dataclass
from typing import Any

import llama_cpp as llama
from llama_cpp._ggml import libggml

BUILD = f"llama-cpp-python {llama.__version__}"
OLDEST = (0, 3, 38)
DEBUG, CONTINUED = 1, 5
CPU = 0

if tuple(int(part) for part in llama.__version__.split(".")[:3] if part.isdigit()) < OLDEST:
    raise ImportError(f"{llama.__version__} is older than {'.'.join(map(str, OLDEST))}")


class _Log:
    level = DEBUG

    def write(self, level: int, text: bytes, _: object) -> None:
        if level != CONTINUED:
            self.level = level
        if self.level != DEBUG:
            sys.stderr.write(text.decode(errors="replace"))


# llama.cpp keeps only a pointer to it.
_log = llama.llama_log_callback(_Log().write)


def start() -> None:
    llama.llama_log_set(_log, None)
    llama.llama_backend_init()


def _ggml(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(libggml, f"ggml_backend_dev_{name}")
    function.restype = result
    return function(*arguments)


@dataclass(frozen=True)
class Device:
    handle: ctypes.c_void_p

    @property
    def name(self) -> str:
        return str(_ggml("name", ctypes.c_char_p, self.handle).decode())

    def describe(self) -> str:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        _ggml("memory", None, self.handle, ctypes.byref(free), ctypes.byref(total))
        description = _ggml("description", ctypes.c_char_p, self.handle).decode(errors="replace")
        return f"{self.name}: {description} ({total.value >> 20} MiB, {free.value >> 20} MiB free)"


def devices() -> list[Device]:
    """Every device but the CPU."""
    indexes = map(ctypes.c_size_t, range(_ggml("count", ctypes.c_size_t)))
    handles = [ctypes.c_void_p(_ggml("get", ctypes.c_void_p, index)) for index in indexes]
    return [Device(handle) for handle in handles if _ggml("type", ctypes.c_int, handle) != CPU]
