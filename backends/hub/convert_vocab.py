"""Writes a Hugging Face byte-level BPE tokenizer into a GGUF."""

from pathlib import Path
from typing import Any

import gguf


def pre_tokenizer(tokenizer: dict[str, Any]) -> str | None:
    """llama.cpp's name for the way this tokenizer splits text.

    It is None when unsure, since a wrong name gives worse answers and no error.
    """
    if tokenizer["model"].get("type") != "BPE" or tokenizer.get("normalizer"):
        return None
    splitter = tokenizer.get("pre_tokenizer") or {}
    match splitter.get("pretokenizers", [splitter]):
        case [*before, {"type": "ByteLevel", "add_prefix_space": False} as last] if last.get(
            "use_regex", True
        ):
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
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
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
