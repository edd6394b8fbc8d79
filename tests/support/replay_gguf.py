"""Write a small GGUF that has a real vocabulary and replays given turns in its tokens.

A turn is written whole, from the end of the prompt to its end token:
`assistant\\n<think>...Hello<|im_end|>`. The model finds the place in the turn that best matches its
last tokens and says what comes next. So tokens may repeat, and it goes on rightly after a prefill,
a continuation or a thought that was ended for it. Ties go to the earlier place.

One file holds many scripts. Each has a cue, which the prompt must contain, and one or more turns.
Where its turns part ways the model prefers the earlier by `GAP`, so a grammar or a bias can move it
to a later one. `{|}` forces a token boundary, which spells a marker out. A turn that a grammar
refuses derails.

The network is one layer. Each attention head copies the code of the token at one fixed distance, or
of the cue. Each feed-forward unit fires on one context and corrects what the next shorter context
would have said.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import gguf
import numpy as np

CUT = "{|}"
BEST, GAP = 200.0, 10.0
TAPS = (0, 1, 2, 3, 4, 5, 7, 9, 12, 16, 21, 28, 40)
"""How far back the model looks."""
WIDTH, HEAD, CODE, STEPS = 64, 32, 4, 32
ROTARY, ROPE_BASE = 16, 1e12
"""With this base, only the first 16 dimensions of a head turn enough to tell a distance."""
ONE, IS_CUE = WIDTH - 1, WIDTH - 2
CONTROL, USER_DEFINED, UNUSED = 3, 4, 5
SHOWN = [*range(33, 127), *range(161, 173), *range(174, 256)]
ALPHABET = {b: chr(b) for b in SHOWN} | {
    b: chr(256 + n) for n, b in enumerate(sorted({*range(256)} - {*SHOWN}))
}
WORDS = (
    r"(?i:'(?:[stmd]|re|ve|ll))|(?:[^\r\n\w]|_)?[^\W\d_]+|\d{1,3}"
    r"| ?(?:[^\s\w]|_)+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
"""How Llama 3 and Qwen cut text before merging. For other vocabularies it is only close."""
Context = tuple[int, ...]


def read_metadata(path: Path) -> dict[str, Any]:
    """`gguf.GGUFReader` takes many seconds over a large vocabulary."""
    with path.open("rb") as file:

        def number(form: str) -> Any:
            return struct.unpack(f"<{form}", file.read(struct.calcsize(f"<{form}")))[0]

        def value(kind: int) -> Any:
            if kind == gguf.GGUFValueType.ARRAY:
                item = number("I")
                return [value(item) for _ in range(number("Q"))]
            return file.read(number("Q")).decode() if kind == 8 else number("BbHhIif?..Qqd"[kind])

        file.seek(16)
        return {value(8): value(number("I")) for _ in range(number("Q"))}


class Vocabulary:
    """The tokenizer in one of llama.cpp's `ggml-vocab-*.gguf` files, or in any model."""

    def __init__(self, path: Path) -> None:
        prefix = "tokenizer.ggml."
        self.fields = {
            k.removeprefix(prefix): v
            for k, v in read_metadata(path).items()
            if k.startswith(prefix)
        }
        self.tokens: list[str] = self.fields["tokens"]
        self.types: list[int] = self.fields["token_type"]
        self.ids = {text: token for token, text in enumerate(self.tokens)}
        self._ranks = {merge: rank for rank, merge in enumerate(self.fields.get("merges", ()))}
        self._special = {
            text for text, token in self.ids.items() if self.types[token] in (CONTROL, USER_DEFINED)
        }

    def drop_special(self) -> None:
        """Make room for another family's special tokens. Name the new ones' roles afterwards."""
        for text in self._special:
            token = self.ids.pop(text)
            self.tokens[token], self.types[token] = f"[PAD{token}]", UNUSED
        self._special.clear()
        self.fields = {
            key: value for key, value in self.fields.items() if not key.endswith("_token_id")
        }

    def set_special(self, text: str, kind: int) -> None:
        """Add a CONTROL or USER_DEFINED token, or retype one."""
        if text not in self.ids:
            self.ids[text] = len(self.tokens)
            self.tokens.append(text)
            self.types.append(kind)
            self.fields.get("scores", []).append(0.0)
        self.types[self.ids[text]] = kind
        self._special.add(text)

    def set_role(self, role: str, text: str) -> None:
        """`role` is `bos`, `eos`, `eot` or `eom`."""
        self.fields[f"{role}_token_id"] = self.ids[text]

    def encode(self, text: str) -> list[int]:
        """The tokens of a text. Unlike a SentencePiece prompt, it gets no leading space."""
        found = sorted((token for token in self._special if token in text), key=len, reverse=True)
        parts = re.split(f"({'|'.join(map(re.escape, [CUT, *found]))})", text)
        pieces = [
            p
            for part in parts
            if part != CUT
            for p in ([part] if part in found else self._pieces(part))
        ]
        return [self.ids[piece] for piece in pieces]

    def _pieces(self, text: str) -> Iterator[str]:
        if self.fields["model"] == "gpt2":
            for word in re.findall(WORDS, text):
                yield from self._merged([ALPHABET[byte] for byte in word.encode()])
            return
        for line in re.findall(r"\n+|[^\n]+", text.replace(" ", "▁")):
            for piece in self._merged(list(line)):
                yield from (
                    [piece] if piece in self.ids else (f"<0x{byte:02X}>" for byte in piece.encode())
                )

    def _merged(self, parts: list[str]) -> list[str]:
        while ranked := [
            (r, at)
            for at, pair in enumerate(pairwise(parts))
            if (r := self._rank(*pair)) is not None
        ]:
            at = min(ranked)[1]
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        return parts

    def _rank(self, left: str, right: str) -> float | None:
        if left + right not in self.ids:
            return None
        return (
            self._ranks.get(f"{left} {right}")
            if self._ranks
            else -self.fields["scores"][self.ids[left + right]]
        )


def next_tokens(cue: int, turns: Sequence[list[int]]) -> dict[Context, list[int]]:
    """What to say after each context, best first. A short one belongs to its first place."""
    whole: dict[Context, list[int]] = {}
    for turn in turns:
        contexts = [
            (cue, *(turn[at - 1 - tap] for tap in TAPS if tap < at)) for at in range(len(turn))
        ]
        if len(set(contexts)) < len(contexts):
            raise ValueError(f"a turn repeats itself for more than {TAPS[-1]} tokens; vary it")
        for context, token in zip(contexts, turn, strict=True):
            whole[context] = list(dict.fromkeys([*whole.get(context, ()), token]))
    return {
        context[:size]: whole[context]
        for context in reversed(whole)
        for size in range(1, len(context) + 1)
    }


def attention() -> dict[str, np.ndarray]:
    """Head 0 copies the cue's code to slot 0, and head n that of `TAPS[n - 1]` tokens ago.

    Slot 1 is the embedding.
    """
    heads = len(TAPS) + 1
    query, key, value = (
        np.zeros((heads, HEAD, WIDTH)),
        np.zeros((HEAD, WIDTH)),
        np.zeros((HEAD, WIDTH)),
    )
    output = np.zeros((WIDTH, heads, HEAD))
    angles = -np.outer(TAPS, ROPE_BASE ** (-np.arange(0, ROTARY, 2) / HEAD))
    query[1:, 0:ROTARY:2, ONE], query[1:, 1:ROTARY:2, ONE] = np.cos(angles), np.sin(angles)
    query[0, -1, ONE] = key[-1, IS_CUE] = key[0:ROTARY:2, ONE] = 1
    value[:CODE, CODE : 2 * CODE] = np.eye(CODE)
    for head in (0, *range(2, heads)):
        output[head * CODE : (head + 1) * CODE, head, :CODE] = np.eye(CODE)
    sharp = query.reshape(-1, WIDTH) * 50 * np.sqrt(HEAD)
    return {
        "attn_q": sharp,
        "attn_k": key,
        "attn_v": value,
        "attn_output": output.reshape(WIDTH, -1),
    }


def tensors(size: int, said: Mapping[Context, list[int]]) -> dict[str, np.ndarray]:
    used = sorted(
        {context[0] for context in said} | {token for tokens in said.values() for token in tokens}
    )
    if len(used) > STEPS**2:
        raise ValueError(f"the scripts use more than {STEPS**2} different tokens; make two files")
    embedding, output = np.zeros((size, WIDTH), np.float16), np.zeros((size, WIDTH), np.float16)
    angles = np.stack(np.divmod(np.arange(len(used)), STEPS), axis=1) * 2 * np.pi / STEPS
    embedding[used, CODE : 2 * CODE] = np.hstack([np.cos(angles), np.sin(angles)])
    embedding[:, ONE] = embedding[[context[0] for context in said], IS_CUE] = 1
    output[used] = np.random.default_rng(0).choice([-0.01, 0.01], (len(used), WIDTH))

    def wish(tokens: list[int]) -> np.ndarray:
        return np.linalg.pinv(output[tokens].astype(float)) @ (BEST - GAP * np.arange(len(tokens)))

    units = [context for context, tokens in said.items() if tokens != said.get(context[:-1])]
    gate, up, down = (np.zeros((32 * (len(units) // 32 + 1), WIDTH)) for _ in range(3))
    for unit, context in enumerate(units):
        code = embedding[list(context), CODE : 2 * CODE].astype(float).ravel()
        # A match leaves 0.01, and the nearest other code takes 0.019 from that.
        gate[unit, : len(code)], gate[unit, ONE], up[unit, ONE] = (
            code * 4000,
            (0.01 - code @ code) * 4000,
            1 / 40,
        )
        down[unit] = wish(said[context]) - (wish(said[context[:-1]]) if context[:-1] else 0)
    # With a huge epsilon and the matching weight, a norm changes nothing.
    norm = np.full(WIDTH, 1e9, np.float32)
    layer = attention() | {
        "ffn_gate": gate,
        "ffn_up": up,
        "ffn_down": down.T,
        "attn_norm": norm,
        "ffn_norm": norm,
    }
    block = {
        f"blk.0.{name}": np.ascontiguousarray(tensor, np.float32) for name, tensor in layer.items()
    }
    return {"token_embd": embedding, "output": output, "output_norm": norm, **block}


def write_replay_gguf(
    path: Path, vocabulary: Vocabulary, template: str, scripts: Mapping[str, Sequence[str]]
) -> None:
    """`scripts` has each cue's turns. A cue is any odd text, and becomes one token."""
    said: dict[Context, list[int]] = {}
    for cue, turns in scripts.items():
        vocabulary.set_special(cue, USER_DEFINED)
        said |= next_tokens(vocabulary.ids[cue], [vocabulary.encode(turn) for turn in turns])
    weights = tensors(len(vocabulary.tokens), said)
    writer = gguf.GGUFWriter(path, "llama")
    sizes = {
        "context_length": 32768,
        "embedding_length": WIDTH,
        "block_count": 1,
        "rope.dimension_count": HEAD,
    }
    sizes |= {"attention.head_count": len(TAPS) + 1, "attention.head_count_kv": 1}
    sizes |= {"attention.key_length": HEAD, "attention.value_length": HEAD}
    for key, size in (sizes | {"feed_forward_length": len(weights["blk.0.ffn_up"])}).items():
        writer.add_uint32(f"llama.{key}", size)
    writer.add_layer_norm_rms_eps(1e18)
    writer.add_rope_freq_base(ROPE_BASE)
    writer.add_chat_template(template)
    for key, value in vocabulary.fields.items():
        kind = (
            gguf.GGUFValueType.UINT32 if key.endswith("_id") else gguf.GGUFValueType.get_type(value)
        )
        writer.add_key_value(f"tokenizer.ggml.{key}", value, kind)
    for name, tensor in weights.items():
        writer.add_tensor(f"{name}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
