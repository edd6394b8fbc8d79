"""Reads the header of a GGUF. The gguf package's reader takes seconds on a large vocabulary.

Each function raises OSError if the file cannot be read, and ValueError if it is no GGUF.
"""

import mmap
import os
import struct
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

SHORT_ARRAY = 256
_SCALARS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
_STRING, _ARRAY = 8, 9
_MAX_DEPTH = 8
_MAX_STRING = 1 << 27
_MAX_DIMENSIONS = 8
_USUAL_ALIGNMENT = 32


class HeaderError(ValueError):
    """The bytes are not a whole GGUF header."""


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    kind: int
    start: int
    """The offset of its data in the file."""


def read_header(path: str, long_arrays: Container[str]) -> dict[str, Any]:
    """Values by key.

    An array longer than SHORT_ARRAY is left out unless its key is in `long_arrays`.
    """
    with _opened(path) as reader:
        return reader.metadata(long_arrays)


def read_first_values(path: str) -> dict[str, Any]:
    """The values that come before the vocabulary, which is the slow part to read."""
    with _opened(path) as reader:
        return reader.metadata(until="tokenizer.")


def read_tensors(path: str) -> list[Tensor]:
    with _opened(path) as reader:
        alignment = reader.metadata().get("general.alignment") or _USUAL_ALIGNMENT
        listed = [reader.tensor() for _ in range(reader.tensor_count)]
    if not isinstance(alignment, int):
        raise HeaderError("its alignment is not a number")
    first = reader.offset + -reader.offset % alignment
    return [tensor._replace(start=first + tensor.start) for tensor in listed]


@contextmanager
def _opened(path: str) -> Iterator["_Reader"]:
    with open(path, "rb") as file:
        if not os.fstat(file.fileno()).st_size:
            raise HeaderError("it is empty")
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                yield _Reader(data)
        except (struct.error, OverflowError) as error:
            raise HeaderError("it ends inside its header") from error


class _Reader:
    """Reads a header in its order: first `metadata`, then each `tensor`."""

    def __init__(self, data: mmap.mmap) -> None:
        if data[:4] != b"GGUF":
            raise HeaderError("it does not start with the GGUF signature")
        self._data = data
        # A version is a small number, so its first byte is zero only in a big-endian file.
        self._order = ">" if data[4:5] == b"\0" else "<"
        self.offset = 4
        version, self.tensor_count, self._key_count = self.numbers("IQQ")
        if version not in (2, 3):
            raise HeaderError(f"its format version is {version}, not 2 or 3")

    def metadata(self, long_arrays: Container[str] = (), until: str = "") -> dict[str, Any]:
        values = {}
        for _ in range(self._key_count):
            (key,) = self.strings(1, keep=True)
            if not key:
                raise HeaderError("it has an empty key")
            if until and key.startswith(until):
                break
            value = self.value(self.numbers("I")[0], key in long_arrays)
            if value is not None:
                values[key] = value
        return values

    def tensor(self) -> Tensor:
        (name,) = self.strings(1, keep=True)
        (dimensions,) = self.numbers("I")
        if dimensions > _MAX_DIMENSIONS or not name:
            raise HeaderError("its list of tensors is damaged")
        return Tensor(name, self.numbers(f"{dimensions}Q"), *self.numbers("IQ"))

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from(self._order + layout, self._data, self._advance(layout))

    def strings(self, count: int, keep: bool) -> list[str]:
        # This loop runs once for each token and merge, so it uses only locals.
        data, at, length = self._data, self.offset, struct.Struct(self._order + "Q").unpack_from
        texts = []
        if keep:
            for _ in range(count):
                start = at + 8
                at = start + length(data, at)[0]
                if at - start > _MAX_STRING:
                    raise HeaderError("it has a string of impossible length")
                texts.append(data[start:at].decode("utf-8", "replace"))
        else:
            for _ in range(count):
                at += length(data, at)[0] + 8
        if at > len(data):
            raise HeaderError("it ends inside its header")
        self.offset = at
        return texts

    def value(self, kind: int, keep_long: bool, depth: int = 0) -> Any:
        if kind in _SCALARS:
            return self.numbers(_SCALARS[kind])[0]
        if kind == _STRING:
            return self.strings(1, keep=True)[0]
        if kind != _ARRAY or depth > _MAX_DEPTH:
            raise HeaderError(f"it has a value of unknown type {kind}")
        kind, count = self.numbers("IQ")
        if count > min(len(self._data) - self.offset, 1 << 24):
            raise HeaderError("it ends inside its header, or has an array of impossible length")
        keep = keep_long or count <= SHORT_ARRAY
        if kind == _STRING:
            items = self.strings(count, keep)
        elif kind not in _SCALARS:
            items = [self.value(kind, keep_long, depth + 1) for _ in range(count)]
        elif keep:
            items = list(self.numbers(f"{count}{_SCALARS[kind]}"))
        else:
            self._advance(f"{count}{_SCALARS[kind]}")
        return items if keep else None

    def _advance(self, layout: str) -> int:
        start = self.offset
        self.offset += struct.calcsize(self._order + layout)
        if self.offset > len(self._data):
            raise HeaderError("it ends inside its header")
        return start
