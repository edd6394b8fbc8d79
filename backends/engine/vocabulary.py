"""Text to tokens and back. Safe on any thread."""

import ctypes
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import llama_cpp as llama

from backends.engine.errors import Refusal


class Vocabulary:
    def __init__(self, model: Any) -> None:
        self.handle = llama.llama_model_get_vocab(model)
        self.size: int = llama.llama_vocab_n_tokens(self.handle)
        count = ctypes.c_int32()
        suppressed = llama.llama_vocab_get_suppress_tokens(self.handle, ctypes.byref(count))
        self.suppressed: list[int] = [
            suppressed[i] for i in range(count.value) if 0 <= suppressed[i] < self.size
        ]

    def tokenize(
        self, text: str, add_special: bool = False, parse_special: bool = True
    ) -> list[int]:
        data = text.encode()
        room = len(data) + 8
        while True:
            tokens = (llama.llama_token * room)()
            count = llama.llama_tokenize(
                self.handle, data, len(data), tokens, room, add_special, parse_special
            )
            if count >= 0:
                return list(tokens[:count])
            room = -count

    def mixed(
        self, parts: str | Sequence[str | int], add_special: bool, parse_special: bool = True
    ) -> list[int]:
        """Each string is tokenized apart, and only one at the very start gets the BOS token."""
        tokens: list[int] = []
        for index, part in enumerate([parts] if isinstance(parts, str) else parts):
            if isinstance(part, str):
                tokens += self.tokenize(part, add_special and index == 0, parse_special)
            else:
                tokens.append(self.checked(part))
        return tokens

    def checked(self, token: int) -> int:
        # llama.cpp throws on an unknown id, and nothing in Python can catch that.
        if not 0 <= token < self.size:
            raise Refusal(400, f"Token {token} is not in the vocabulary.")
        return token

    def piece(self, token: int, special: bool = True) -> bytes:
        room = 64
        while True:
            buffer = ctypes.create_string_buffer(room)
            count = llama.llama_token_to_piece(self.handle, token, buffer, room, 0, special)
            if count >= 0:
                return buffer.raw[:count]
            room = -count

    def text(self, tokens: Iterable[int]) -> str:
        return b"".join(self.piece(self.checked(token)) for token in tokens).decode(
            errors="replace"
        )

    def single(self, text: str) -> int | None:
        """The token that is exactly this text."""
        tokens = self.tokenize(text)
        return tokens[0] if len(tokens) == 1 else None

    def is_end(self, token: int) -> bool:
        return bool(llama.llama_vocab_is_eog(self.handle, token))

    @cached_property
    def ends(self) -> list[int]:
        return list(filter(self.is_end, range(self.size)))

    @cached_property
    def byte_tokens(self) -> dict[int, int]:
        return {
            piece[0]: token
            for token in range(self.size)
            if len(piece := self.piece(token, False)) == 1
        }
