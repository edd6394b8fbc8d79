"""What a GGUF's header says about its model: templates, special tokens and metadata."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from backends.errors import BackendError
from backends.gguf.header import SHORT_ARRAY, HeaderError, read_header
from backends.gguf.shards import shard_names

_TOKENS, _TYPES = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4

# llama.cpp ends a generation at these texts and makes them control tokens, whatever the file says.
END_TEXTS = frozenset(
    {
        "</s>",
        "<EOT>",
        "_<EOT>",
        "[EOS]",
        "[EOT]",
        "[e~[",
        "<end_of_turn>",
        "<end_of_utterance>",
        "<eos>",
        "<turn|>",
        "<|call|>",
        "<|calls|>",
        "<|end_of_text|>",
        "<|endoftext|>",
        "<|end|>",
        "<|eom_id|>",
        "<|eot_id|>",
        "<|eot|>",
        "<|flush|>",
        "<|ifm|im_end|>",
        "<|im_end|>",
        "<|return|>",
        "<|tool_response>",
        "<｜end▁of▁sentence｜>",
        # Fill-in-the-middle padding and separators.
        "<|fim_pad|>",
        "<fim-pad>",
        "<fim_pad>",
        "<PAD>",
        "[PAD]",
        "<|file_sep|>",
        "<|plamo:file_separator|>",
        "<|fim_repo|>",
        "<|repo_name|>",
        "<fim-repo>",
        "<REPO>",
        "<reponame>",
    }
)
# llama.cpp makes these tokens user-defined, so that they show in the output.
_CHANNEL_TEXTS = frozenset({"<|channel|>", "<|constrain|>", "<|message|>", "<|start|>"})
_NOTABLE_TEXTS = END_TEXTS | _CHANNEL_TEXTS
# The vocabularies that start with BOS when the file does not say.
_BOS_MODELS = ("llama", "bert")
_BOS_PRE_TOKENIZERS = (
    "llama3",
    "llama-v3",
    "llama-bpe",
    "falcon3",
    "falcon-h1",
    "pixtral",
    "lfm2",
    "tekken",
)


@dataclass(frozen=True)
class ModelInfo:
    """Each token map goes from text to id, and has the tokens that llama.cpp gives that type."""

    metadata: Mapping[str, Any]
    """Scalars and short arrays by key."""
    chat_template: str
    tool_template: str
    """The `tool_use` variant. Like the other texts, it is empty when the file has none."""
    bos: str
    eos: str
    add_bos: bool
    """What the file says. Once a worker runs, its own answer replaces this."""
    control_tokens: Mapping[str, int]
    """Recognised in a prompt only with `parse_special`."""
    user_tokens: Mapping[str, int]
    """Always recognised in a prompt."""
    end_tokens: Mapping[str, int]
    size: int
    """Bytes in all shards."""
    vocabulary_size: int = 0


def read_info(path: str | Path) -> ModelInfo:
    """Read a model's header, which is cached while the file is unchanged."""
    return _cached(path, _read_whole)


def read_summary(path: str | Path) -> ModelInfo:
    """As `read_info`, with no tokens. It is several times quicker, and fit for listings."""
    return _cached(path, _read_summary)


def _cached(path: str | Path, read: Callable[[str, int, int], ModelInfo]) -> ModelInfo:
    try:
        shards = shard_names(os.path.abspath(path))
        stats = [os.stat(shard) for shard in shards]
        return read(shards[0], stats[0].st_ctime_ns, sum(stat.st_size for stat in stats))
    except OSError as error:
        raise BackendError(
            f"cannot read {error.filename or path}: {error.strerror}; "
            "check the path or download the model again"
        ) from error
    except ValueError as error:
        raise BackendError(
            f"{path} is not a usable GGUF file: {error}; download it again"
        ) from error


@lru_cache(maxsize=64)
def _read_whole(path: str, _changed: int, size: int) -> ModelInfo:
    return _read(path, size, (_TOKENS, _TYPES))


@lru_cache(maxsize=2048)
def _read_summary(path: str, _changed: int, size: int) -> ModelInfo:
    return _read(path, size, ())


def _read(path: str, size: int, long_arrays: tuple[str, ...]) -> ModelInfo:
    header = read_header(path, long_arrays)
    tokens, types = _array(header, _TOKENS, str), _array(header, _TYPES, int)
    if types and len(types) < len(tokens):
        raise HeaderError("it has fewer token types than tokens")

    def named(role: str) -> dict[str, int]:
        index = header.get(f"tokenizer.ggml.{role}_token_id")
        return {tokens[index]: index} if isinstance(index, int) and 0 <= index < len(tokens) else {}

    control: dict[str, int] = {}
    user: dict[str, int] = {}
    ends: dict[str, int] = {}
    for index, (text, kind) in enumerate(
        zip(tokens, types or [_NORMAL] * len(tokens), strict=False)
    ):
        if (kind == _NORMAL and text not in _NOTABLE_TEXTS) or not text:
            continue
        if text in END_TEXTS:
            control[text] = ends[text] = index
        elif kind == _USER_DEFINED or text in _CHANNEL_TEXTS:
            user[text] = index
        elif kind in (_CONTROL, _UNKNOWN):
            control[text] = index
    for role in ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"):
        ends |= named(role)
    _drop_false_ends(ends, control, user)

    adds_bos = header.get("tokenizer.ggml.model") in _BOS_MODELS
    adds_bos = adds_bos or header.get("tokenizer.ggml.pre") in _BOS_PRE_TOKENIZERS
    is_gemma4 = "gemma4" in (header.get("tokenizer.ggml.model"), header.get("tokenizer.ggml.pre"))
    return ModelInfo(
        metadata={
            k: v for k, v in header.items() if not isinstance(v, list) or len(v) <= SHORT_ARRAY
        },
        chat_template=str(header.get("tokenizer.chat_template", "")),
        tool_template=str(header.get("tokenizer.chat_template.tool_use", "")),
        bos=next(iter(named("bos")), ""),
        eos=next(iter(named("eos")), ""),
        add_bos=is_gemma4 or bool(header.get("tokenizer.ggml.add_bos_token", adds_bos)),
        control_tokens=control,
        user_tokens=user,
        end_tokens=ends,
        size=size,
        vocabulary_size=len(tokens),
    )


def _array(header: Mapping[str, Any], key: str, item: type) -> list[Any]:
    values = header.get(key, [])
    if not isinstance(values, list) or (values and not isinstance(values[0], item)):
        raise HeaderError(f"{key} has the wrong type")
    return values


def _drop_false_ends(ends: dict[str, int], control: dict[str, int], user: dict[str, int]) -> None:
    # In a format with channels, <|end|> closes a message and the turn goes on.
    ends_calls = ends.keys() & {"<|call|>", "<|calls|>"}
    ends_turns = ends.keys() & {"<|return|>", "<|flush|>"}
    if "<|end|>" in ends and ends_calls and ends_turns:
        user["<|end|>"] = ends.pop("<|end|>")
        del control["<|end|>"]
    # To Gemma 4 and PLaMo, </s> is an HTML tag.
    if "</s>" in ends and ends.keys() & {"<|tool_response>", "<|plamo:eos|>"}:
        del ends["</s>"], control["</s>"]
