"""The one sequence that the model holds, and how much of it a new prompt can keep."""

import ctypes
from threading import Event
from typing import Any

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from backends.engine.errors import Refusal
from backends.engine.vocabulary import Vocabulary

ABORTED = 2
PARTIAL = 1
"""The state that cannot be rewound: recurrent layers and sliding windows."""
CHECKPOINT_MARGIN = 16
"""Templates write the opening of a turn differently once it is history, so a checkpoint is
taken ahead of it.
"""
CHECKPOINTS = 2


class Cancelled(Exception):
    """Nobody waits for the answer."""


class Context:
    def __init__(self, model: Any, handle: Any, swa_full: bool) -> None:
        self.vocabulary = Vocabulary(model)
        self.size: int = llama.llama_n_ctx(handle)
        self._handle = handle
        self._memory = llama.llama_get_memory(handle)
        self._recurrent = bool(
            llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model)
        )
        self._window: int = 0 if swa_full else llama.llama_model_n_swa(model)
        self._forgets = self._recurrent or self._window > 0
        self._batch: int = (llama.llama_n_ubatch if self._forgets else llama.llama_n_batch)(handle)
        self._tokens: list[int] = []
        self._checkpoints: dict[int, ctypes.Array[ctypes.c_uint8]] = {}

    def read_prompt(self, prompt: list[int], reuse: bool, cancelled: Event) -> int:
        """Evaluate the prompt, and return how many of its tokens were there already."""
        # The last token is always evaluated, for its logits.
        pairs = zip(self._tokens if reuse else (), prompt[:-1], strict=False)
        shared = 0
        for held, wanted in pairs:
            if held != wanted:
                break
            shared += 1
        self._rewind(shared)
        cached = len(self._tokens)
        if self._forgets:
            if cached < (mark := len(prompt) - CHECKPOINT_MARGIN):
                self._read(prompt[cached:mark], cancelled)
                self._save_checkpoint()
            self._read(prompt[len(self._tokens) :], cancelled)
            return cached
        # Stopping in the middle of a batch is safe only where its traces can be removed.
        abort = llama.ggml_abort_callback(lambda _: cancelled.is_set())
        llama.llama_set_abort_callback(self._handle, abort, None)
        try:
            self._read(prompt[cached:], cancelled)
        finally:
            llama.llama_set_abort_callback(self._handle, llama.ggml_abort_callback(), None)
        return cached

    def append(self, tokens: list[int]) -> None:
        array = (llama.llama_token * len(tokens))(*tokens)
        status = llama.llama_decode(self._handle, llama.llama_batch_get_one(array, len(tokens)))
        if status == ABORTED:
            self._rewind(len(self._tokens))
            raise Cancelled
        if status:
            self._clear()
            raise Refusal(500, f"llama_decode failed with status {status}.")
        self._tokens += tokens

    def logits(self) -> NDArray[np.float32]:
        """Valid until the next evaluation."""
        return np.ctypeslib.as_array(
            llama.llama_get_logits_ith(self._handle, -1), (self.vocabulary.size,)
        )

    def _read(self, tokens: list[int], cancelled: Event) -> None:
        for start in range(0, len(tokens), self._batch):
            if cancelled.is_set():
                raise Cancelled
            self.append(tokens[start : start + self._batch])
        llama.llama_synchronize(self._handle)

    def _rewind(self, length: int) -> None:
        """Keep at most `length` tokens."""
        self._checkpoints = {at: state for at, state in self._checkpoints.items() if at <= length}
        if not self._can_resume_at(length):
            length = self._restore_checkpoint()
        if length and llama.llama_memory_seq_rm(self._memory, 0, length, -1):
            del self._tokens[length:]
        else:
            self._clear()

    def _can_resume_at(self, length: int) -> bool:
        if not self._forgets or length == len(self._tokens):
            return True
        if self._recurrent:
            return False
        oldest_kept: int = llama.llama_memory_seq_pos_min(self._memory, 0)
        return oldest_kept <= max(length - self._window, 0)

    def _save_checkpoint(self) -> None:
        size = llama.llama_state_seq_get_size_ext(self._handle, 0, PARTIAL)
        state = (ctypes.c_uint8 * size)()
        if llama.llama_state_seq_get_data_ext(self._handle, state, size, 0, PARTIAL) == size:
            self._checkpoints[len(self._tokens)] = state
        if len(self._checkpoints) > CHECKPOINTS:
            del self._checkpoints[min(self._checkpoints)]

    def _restore_checkpoint(self) -> int:
        """Go back to the latest one, and return its length, or 0."""
        if not self._checkpoints:
            return 0
        length = max(self._checkpoints)
        state = self._checkpoints[length]
        restored = llama.llama_state_seq_set_data_ext(self._handle, state, len(state), 0, PARTIAL)
        return length if restored else 0

    def _clear(self) -> None:
        llama.llama_memory_clear(self._memory, False)
        self._tokens.clear()
        self._checkpoints.clear()
