"""Writes a Hugging Face byte-level BPE tokenizer into a GGUF."""

from typing import Any

import gguf


def pre_tokenizer(tokenizer: dict[str, Any]) -> str | None:
    """llama.cpp's name for the way this tokenizer splits text.

    None when unsure, as a wrong one degrades silently.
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
    writer: gguf.GGUFWriter,
    tokenizer: dict[str, Any],
    settings: dict[str, Any],
    config: dict[str, Any],
) -> None:
    """`tokenizer`, `settings` and `config` are tokenizer.json, tokenizer_config.json
    and config.json.
    """
    entries = {
        index: (text, gguf.TokenType.NORMAL) for text, index in tokenizer["model"]["vocab"].items()
    }
    for added in tokenizer.get("added_tokens", []):
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        entries[added["id"]] = (added["content"], kind)
    # The embedding matrix is often padded beyond the vocabulary.
    rows = [
        entries.get(index, (f"[PAD{index}]", gguf.TokenType.UNUSED))
        for index in range(config["vocab_size"])
    ]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer(tokenizer) or "default")
    writer.add_token_list([text for text, _ in rows])
    writer.add_token_types([kind for _, kind in rows])
    writer.add_token_merges(
        [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    )

    ids = {text: index for index, (text, _) in enumerate(rows)}
    roles = {
        "bos": writer.add_bos_token_id,
        "eos": writer.add_eos_token_id,
        "unk": writer.add_unk_token_id,
        "pad": writer.add_pad_token_id,
    }
    for role, add in roles.items():
        token = settings.get(f"{role}_token")
        index = ids.get(
            token["content"] if isinstance(token, dict) else token, config.get(f"{role}_token_id")
        )
        if isinstance(index, int) and index >= 0:
            add(index)
    writer.add_add_bos_token(
        bool(settings.get("add_bos_token")) or _prepends_token(tokenizer.get("post_processor"))
    )
    if template := settings.get("chat_template"):
        writer.add_chat_template(template)


def _prepends_token(processor: dict[str, Any] | None) -> bool:
    match processor:
        case {"single": [{"SpecialToken": _}, *_]}:
            return True
        case {"processors": steps}:
            return any(_prepends_token(step) for step in steps)
    return False
