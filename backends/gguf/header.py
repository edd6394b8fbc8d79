"""Reads the header of a GGUF. The gguf package takes seconds on a large vocabulary."""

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
    """In the file."""


@contextmanager
def mapped(path: str) -> Iterator[mmap.mmap]:
    with open(path, "rb") as file:
        if not os.fstat(file.fileno()).st_size:
            raise HeaderError("it is empty")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


def read_header(data: mmap.mmap, long_arrays: Container[str]) -> dict[str, Any]:
    """Values by key.

    An array longer than SHORT_ARRAY is left out unless its key is in `long_arrays`.
    """
    return _read_values(data, long_arrays)[0]


def read_first_values(data: mmap.mmap) -> dict[str, Any]:
    """Those before the vocabulary, which takes all the time."""
    return _read_values(data, (), until="tokenizer.")[0]


def read_tensors(data: mmap.mmap) -> list[Tensor]:
    values, reader, count = _read_values(data, ())
    listed = []
    try:
        for _ in range(count):
            (name,) = reader.strings(1, keep=True)
            (dimensions,) = reader.numbers("I")
            if dimensions > _MAX_DIMENSIONS or not name:
                raise HeaderError("its list of tensors is damaged")
            listed.append(Tensor(name, reader.numbers(f"{dimensions}Q"), *reader.numbers("IQ")))
    except (struct.error, OverflowError) as error:
        raise HeaderError("it ends inside its header") from error
    alignment = values.get("general.alignment") or _USUAL_ALIGNMENT
    if not isinstance(alignment, int):
        raise HeaderError("its alignment is not a number")
    first = reader.offset + -reader.offset % alignment
    return [tensor._replace(start=first + tensor.start) for tensor in listed]


def _read_values(
    data: mmap.mmap, long_arrays: Container[str], until: str | None = None
) -> tuple[dict[str, Any], "_Reader", int]:
    """With the reader, which is then at the list of tensors, and that list's length."""
    if data[:4] != b"GGUF":
        raise HeaderError("it does not start with the GGUF signature")
    # A version is a small number, so its first byte is zero only in a big-endian file.
    reader = _Reader(data, ">" if data[4:5] == b"\0" else "<")
    values = {}
    try:
        version, tensors, count = reader.numbers("IQQ")
        if version not in (2, 3):
            raise HeaderError(f"its format version is {version}, not 2 or 3")
        for _ in range(count):
            (key,) = reader.strings(1, keep=True)
            if not key:
                raise HeaderError("it has an empty key")
            if until and key.startswith(until):
                break
            value = reader.value(reader.numbers("I")[0], key in long_arrays)
            if value is not None:
                values[key] = value
    except (struct.error, OverflowError) as error:
        raise HeaderError("it ends inside its header") from error
    return values, reader, tensors


class _Reader:
    def __init__(self, data: mmap.mmap, order: str) -> None:
        self._data = data
        self._order = order
        self._at = 4

    @property
    def offset(self) -> int:
        return self._at

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from(self._order + layout, self._data, self._advance(layout))

    def strings(self, count: int, keep: bool) -> list[str]:
        # This loop runs once for each token and merge, so it uses only locals.
        data, at, length = self._data, self._at, struct.Struct(self._order + "Q").unpack_from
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
        self._at = at
        return texts

    def value(self, kind: int, keep_long: bool, depth: int = 0) -> Any:
        if kind in _SCALARS:
            return self.numbers(_SCALARS[kind])[0]
        if kind == _STRING:
            return self.strings(1, keep=True)[0]
        if kind != _ARRAY or depth > _MAX_DEPTH:
            raise HeaderError(f"it has a value of unknown type {kind}")
        kind, count = self.numbers("IQ")
        if count > min(len(self._data) - self._at, 1 << 24):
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
        start = self._at
        self._at += struct.calcsize(self._order + layout)
        if self._at > len(self._data):
            raise HeaderError("it ends inside its header")
        return start
