"""Which tags in a model's name find a section."""

import pytest

from gateway.presets.load import load_catalog


@pytest.mark.parametrize(
    ("section", "asked", "is_found"),
    [
        ("qwen2.5:0.5b", "qwen2.5:1.5b", False),
        ("qwen2.5:0.5b", "qwen2.5:5b", False),
        ("qwen2.5:0.5b-instruct-q4_K_M", "qwen2.5:7b-instruct-q4_K_M", False),
        ("llama3:8b-instruct", "llama3:70b-instruct", False),
        ("llama3:text-q4_0", "llama3:instruct-q4_0", False),
        ("a/b:UD-Q4_K_XL", "a/b:Q4_K_XL", True),
        ("a/b:Q4_K_XL", "a/b:ud-q4_k_xl", True),
        ("a/b:b-7B.Q8_0", "a/b:Q8_0", True),
        ("m.gguf", "m", True),
    ],
)
def test_only_a_quantisation_tag_is_shortened(tmp_path, section, asked, is_found):
    (tmp_path / "m.ini").write_text(f"[{section}]\nhf = a/b\n")
    assert (load_catalog(tmp_path / "m.ini").find(asked) is not None) is is_found
