"""A model's template and special tokens: from its GGUF where we can read that, and else
from its worker.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from backends.causes import system_cause
from backends.errors import BackendError, WorkerRefused
from backends.gguf.info import END_TEXTS, ModelInfo, read_info
from backends.threads import in_background
from backends.workers.connection import Connection

BATCH = 20_000
LARGEST_VOCABULARY = 1 << 20
MARKER_SHAPED = re.compile(r"[^\w\s].*[^\w\s]")
# Keeps each candidate out of its neighbours' tokens.
APART = "\n7\n"


def with_preset_template(info: ModelInfo, options: Mapping[str, str]) -> ModelInfo:
    """The template is empty where the preset picks one that only llama-server has."""
    if path := options.get("chat-template-file"):
        try:
            template = Path(path).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            cause = system_cause(error) or error
            raise BackendError(f"cannot read the chat template {path}: {cause}") from error
    elif "chat-template" in options:
        template = options["chat-template"] if "{" in options["chat-template"] else ""
    elif options.get("jinja") == "false":
        template = ""
    else:
        return info
    return replace(info, chat_template=template, tool_template="")


async def with_workers_bos(
    info: ModelInfo, connection: Connection, props: Mapping[str, object]
) -> ModelInfo:
    """llama.cpp overrules the file for some vocabularies, and so does `override-kv`."""
    framed = await connection.call("/tokenize", {"content": "a", "add_special": True})
    bare = await connection.call("/tokenize", {"content": "a", "add_special": False})
    if framed["tokens"][:1] == bare["tokens"][:1]:
        return replace(info, add_bos=False)
    return replace(info, add_bos=True, bos=str(props.get("bos_token") or info.bos))


async def info_of_attached(
    connection: Connection, props: Mapping[str, object], path: str | None
) -> ModelInfo:
    """`path` is where the worker's GGUF would be on this machine.

    `add_bos` is left to `with_workers_bos`.
    """
    template, tool_template = (
        str(props.get("chat_template") or ""),
        str(props.get("chat_template_tool_use") or ""),
    )
    if path and os.path.isfile(path):
        info = await in_background(lambda: read_info(path))
        # A server that cannot read its model's template is run with the built-in ChatML.
        stand_in = len(template) < 300 and "<|im_start|>" in template and "tool" not in template
        if stand_in and info.chat_template:
            return info
        return replace(info, chat_template=template, tool_template=tool_template)
    size = await _vocabulary_size(connection)
    control, single = await _special_tokens(connection, size)
    bos, eos = str(props.get("bos_token") or ""), str(props.get("eos_token") or "")
    ends = {text: token for text, token in control.items() if text == eos or text in END_TEXTS}
    return ModelInfo({}, template, tool_template, bos, eos, False, control, single, ends, 0, size)


async def _vocabulary_size(connection: Connection) -> int:
    for listed in (await connection.call("/v1/models"))["data"]:
        is_ours = not connection.model or listed["id"] == connection.model
        if is_ours and (size := (listed.get("meta") or {}).get("n_vocab")):
            return int(size)
    # An older router does not list it. A token past the last is refused.
    known, unknown = 0, LARGEST_VOCABULARY
    while unknown - known > 1:
        middle = (known + unknown) // 2
        try:
            await connection.call("/detokenize", {"tokens": [middle]})
            known = middle
        except WorkerRefused:
            unknown = middle
    return unknown


async def _special_tokens(
    connection: Connection, size: int
) -> tuple[dict[str, int], dict[str, int]]:
    """Control tokens, and other marker-shaped tokens.

    The former are those that only `parse_special` finds.
    """

    async def tokens(text: str, special: bool) -> list[dict[str, int | str]]:
        body = {"content": text, "parse_special": special, "with_pieces": True}
        return list((await connection.call("/tokenize", body))["tokens"])

    line_break = (await tokens("\n", False))[-1:]
    candidates: set[str] = set()
    for first in range(0, size if line_break else 0, BATCH):
        ids = [
            each
            for token in range(first, min(first + BATCH, size))
            for each in (token, line_break[0]["id"])
        ]
        text = (await connection.call("/detokenize", {"tokens": ids}))["content"]
        candidates.update(piece for piece in text.split("\n") if MARKER_SHAPED.fullmatch(piece))
    listing = APART + APART.join(sorted(candidates)) + APART
    whole = {
        str(t["piece"]): int(t["id"])
        for t in await tokens(listing, True)
        if str(t["piece"]) in candidates
    }
    plain = {token["id"] for token in await tokens(listing, False)}
    control = {text: token for text, token in whole.items() if token not in plain}
    return control, {text: token for text, token in whole.items() if token in plain}
