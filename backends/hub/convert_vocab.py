"""Writes a Hugging Face byte-level BPE tokenizer into a GGUF."""

import re
from pathlib import Path
from typing import Any

import gguf

# How GPT-4's tokenizer splits text. Llama 3, SmolLM3 and Granite 4.0 use the same pattern.
_GPT4_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# The pattern matches all of any text, so isolating the matches and keeping only them are the same.
_GPT4_SPLITS = [
    [{"type": "Split", "pattern": {"Regex": _GPT4_PATTERN}, "behavior": behavior, "invert": invert}]
    for behavior, invert in (("Isolated", False), ("Removed", True))
]


def pre_tokenizer(tokenizer: dict[str, Any]) -> str | None:
    """llama.cpp's name for the way this tokenizer splits text.

    It is None when unsure, since a wrong name gives worse answers and no error.
    """
    if tokenizer["model"].get("type") != "BPE" or tokenizer.get("normalizer"):
        return None
    splitter = tokenizer.get("pre_tokenizer") or {}
    match splitter.get("pretokenizers", [splitter]):
        case [*before, {"type": "ByteLevel", "add_prefix_space": False} as last]:
            if not last.get("use_regex", True):
                # With `ignore_merges`, a word that is in the vocabulary is always one token.
                name = "llama-bpe" if tokenizer["model"].get("ignore_merges") else "dbrx"
                return name if before in _GPT4_SPLITS else None
            if not before:
                return "gpt-2"
            if before == [{"type": "Digits", "individual_digits": True}]:
                return "smollm"
    return None


def write_vocab(
    writer: gguf.GGUFWriter, tokenizer: dict[str, Any], folder: Path, size: int
) -> None:
    """`tokenizer` is the content of tokenizer.json, and `folder` holds the repository's files."""
    entries = {
        index: (text, gguf.TokenType.NORMAL) for text, index in tokenizer["model"]["vocab"].items()
    }
    for added in tokenizer.get("added_tokens", []):
        # Vendors leave some control tokens unmarked, such as Granite's <|fim_prefix|>.
        is_control = added["special"] or re.fullmatch(r"<\|.*\|>", added["content"])
        kind = gguf.TokenType.CONTROL if is_control else gguf.TokenType.USER_DEFINED
        entries[added["id"]] = (added["content"], kind)
    # The embedding matrix is often padded beyond the vocabulary.
    rows = [entries.get(index, (f"[PAD{index}]", gguf.TokenType.UNUSED)) for index in range(size)]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer(tokenizer) or "default")
    writer.add_token_list([text for text, _ in rows])
    writer.add_token_types([kind for _, kind in rows])

    special = gguf.SpecialVocab(folder, load_merges=True, special_token_types=("bos", "eos", "unk"))
    # A fine-tune may keep `add_eos_token` from its training, which would end every prompt.
    adds_bos = special.add_special_token.get("bos") or _prepends_token(
        tokenizer.get("post_processor")
    )
    special.add_special_token = {"bos": adds_bos}
    # Unlike SpecialVocab, transformers prefers this file to tokenizer_config.json's template.
    if (template := folder / "chat_template.jinja").exists():
        special.chat_template = template.read_text(encoding="utf-8")
    special.add_to_gguf(writer)


def _prepends_token(processor: dict[str, Any] | None) -> bool:
    match processor:
        case {"single": [{"SpecialToken": _}, *_]}:
            return True
        case {"processors": steps}:
            return any(_prepends_token(step) for step in steps)
    return False
