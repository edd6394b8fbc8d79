"""A truncated GGUF is recognised from its header."""

import os

import pytest
from gguf import GGML_QUANT_SIZES

from backends.errors import BackendError
from backends.gguf import whole
from tests.support.servers import scripted


def test_a_file_that_is_cut_anywhere_is_not_whole(tmp_path):
    model = scripted(tmp_path, "m", "Hello there.", "Qwen-Qwen2.5-7B-Instruct")
    whole.require_whole(str(model))
    for size in [*range(model.stat().st_size - 1, 0, -997), 0]:
        os.truncate(model, size)
        os.utime(model, (0, 0))
        with pytest.raises(BackendError, match="not a usable GGUF"):
            whole.require_whole(str(model))


def test_block_sizes_are_ggmls():
    assert {kind: GGML_QUANT_SIZES[kind] for kind in whole._BLOCKS} == whole._BLOCKS
