"""A Q4_K_M model with random weights, which costs as much to run as a trained one of its shape."""

import random
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from string import ascii_letters, ascii_lowercase

import gguf
import numpy as np

from backends.cache import locked
from gateway.settings import Settings
from tests.support import lab
from tests.support.scripted_gguf import byte_alphabet

LAYERS, WIDTH, FEED_FORWARD, HEADS, KV_HEADS = 12, 1024, 2816, 16, 4
VOCABULARY, CONTEXT = 32000, 4096
PROMPT_TOKENS = 300
CONTROL = ["<|im_start|>", "<|im_end|>"]
STEMS = [*ascii_letters, *map("".join, product(ascii_letters, ascii_lowercase))]
# After a space, each of these is one token.
WORDS = [stem + letter for stem in STEMS[len(ascii_letters) :] for letter in ascii_lowercase]
WORDS = WORDS[: VOCABULARY - 256 - len(CONTROL) - len(STEMS)]

# Both templates leave out the system header. A prompt then starts with the caller's own text, so
# that not even its first token is in a cache.
OLLAMA_TEMPLATE = """{{ .System }}<|im_end|>
<|im_start|>user
{{ .Prompt }}<|im_end|>
<|im_start|>assistant
"""
TEMPLATE_TOKENS = 4 + len("\nuser\n\nassistant\n")  # Four control tokens, and one for each byte.


def conversations() -> Iterator[list[dict[str, str]]]:
    """Always the same series. Each renders to PROMPT_TOKENS, and no two start alike."""
    chance = random.Random(0)
    for opening in WORDS:
        words = chance.choices(WORDS, k=PROMPT_TOKENS - TEMPLATE_TOKENS - 1)
        yield [
            {"role": "system", "content": f" {opening}"},
            {"role": "user", "content": "".join(f" {word}" for word in words)},
        ]


def model() -> Path:
    path = Settings().cache.folder / "benchmark" / f"random-{LAYERS}x{WIDTH}-Q4_K_M.gguf"
    with locked(path):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                whole, small = Path(scratch, "F16.gguf"), Path(scratch, "Q4_K_M.gguf")
                _write(whole)
                quantize = Path(lab.llama_server()).with_name("llama-quantize")
                subprocess.run([quantize, whole, small, "Q4_K_M"], check=True, capture_output=True)
                small.rename(path)
    return path


def _write(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("random")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_rope_dimension_count(WIDTH // HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    _add_vocabulary(writer)
    _add_weights(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer: gguf.GGUFWriter) -> None:
    alphabet = byte_alphabet()
    merged = [alphabet[ord(" ")] + word for word in (*STEMS, *WORDS)]
    tokens = [*alphabet, *CONTROL, *merged]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    kinds = dict.fromkeys(CONTROL, gguf.TokenType.CONTROL)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([f"{token[:-1]} {token[-1]}" for token in merged])
    writer.add_bos_token_id(tokens.index("<|im_start|>"))
    writer.add_eos_token_id(tokens.index("<|im_end|>"))
    writer.add_add_bos_token(False)
    # A known family's template, so that the gateway renders and parses.
    template = lab.template("Qwen-Qwen2.5-7B-Instruct")
    writer.add_chat_template(template.replace(r"<|im_start|>system\n", ""))


def _add_weights(writer: gguf.GGUFWriter) -> None:
    chance = np.random.default_rng(0)

    def matrix(rows: int, columns: int, deviation: float = 0.02) -> np.ndarray:
        return (deviation * chance.standard_normal((rows, columns), np.float32)).astype(np.float16)

    # Only words are ever likely, so a reply never ends early and each token is text at once.
    output = matrix(VOCABULARY, WIDTH, 0.1)
    output[: -len(WORDS)] = 0
    writer.add_tensor("output.weight", output)
    writer.add_tensor("token_embd.weight", matrix(VOCABULARY, WIDTH, 1))
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    kv_width = WIDTH // HEADS * KV_HEADS
    shapes = {
        "attn_q": (WIDTH, WIDTH),
        "attn_k": (kv_width, WIDTH),
        "attn_v": (kv_width, WIDTH),
        "attn_output": (WIDTH, WIDTH),
        "ffn_gate": (FEED_FORWARD, WIDTH),
        "ffn_up": (FEED_FORWARD, WIDTH),
        "ffn_down": (WIDTH, FEED_FORWARD),
    }
    for layer in range(LAYERS):
        for norm in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{norm}.weight", np.ones(WIDTH, np.float32))
        for name, shape in shapes.items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", matrix(*shape))
