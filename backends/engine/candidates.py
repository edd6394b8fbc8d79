"""The array of tokens and logits that llama.cpp's samplers work on."""

import ctypes
from typing import Any

import llama_cpp as llama
import numpy as np
from numpy.typing import ArrayLike

ROW = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class Candidates:
    def __init__(self, tokens: ArrayLike, logits: ArrayLike) -> None:
        self._rows = np.zeros(np.size(tokens), ROW)
        self._rows["id"], self._rows["logit"] = tokens, logits
        self._array = llama.llama_token_data_array(
            data=self._rows.ctypes.data_as(llama.llama_token_data_p),
            size=len(self._rows),
            selected=-1,
            sorted=False,
        )

    def apply(self, sampler: Any) -> None:
        llama.llama_sampler_apply(sampler, ctypes.byref(self._array))

    @property
    def possible(self) -> bool:
        """Whether any token is left. Ask before a sampler that reorders them."""
        return bool((self._rows["logit"] > -np.inf).any())

    @property
    def selected(self) -> int:
        return int(self._array.data[self._array.selected].id)
