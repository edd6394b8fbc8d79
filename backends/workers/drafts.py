"""The `spec-type` under which llama-server uses a draft. Under any other, it loads it in vain."""

import re
from collections.abc import Mapping

from backends.errors import BackendError
from backends.gguf.header import read_tensors
from backends.gguf.info import read_summary
from backends.gguf.purpose import architecture_value
from backends.gguf.shards import shard_names
from backends.programs.flags import Flags

PLAIN = "draft-simple"
_TYPES_BY_ARCHITECTURE = {
    "eagle3": "draft-eagle3",
    "gemma4-assistant": "draft-mtp",
    # DSpark, DFlash2 and LiliCorr have this architecture too, and llama.cpp tells them apart.
    "dflash": "draft-dflash",
}
_MTP_TENSOR = ".nextn.eh_proj.weight"


def with_draft_type(options: Mapping[str, str], flags: Flags) -> dict[str, str]:
    """The options with the draft's `spec-type`, or without a draft that would go unused.

    It blocks.
    """
    given, flag = options.get("spec-type", ""), flags.get("spec-type")
    are_choices_unknown = flag is not None and not flag.hint
    has_draft = options.get("model-draft") and "model-draft" in flags
    if not has_draft or "draft-" in given or are_choices_unknown:
        return dict(options)
    try:
        needed = _type_of(options["model-draft"])
    except (BackendError, OSError, ValueError):
        return dict(options)  # The worker says what is wrong with the file.
    choices = re.findall(r"[\w-]+", flag.hint) if flag else []
    if needed == PLAIN and PLAIN not in choices:
        return dict(options)  # An older build uses a plain draft without being told.
    if needed in choices and not given:
        return {**options, "spec-type": needed}
    return {name: value for name, value in options.items() if name != "model-draft"}


def _type_of(path: str) -> str:
    metadata = read_summary(path).metadata
    if by_architecture := _TYPES_BY_ARCHITECTURE.get(metadata.get("general.architecture", "")):
        return by_architecture
    # A file may keep this key after its MTP layers were stripped, so the tensors decide.
    if architecture_value(metadata, "nextn_predict_layers"):
        tensors = (tensor for shard in shard_names(path) for tensor in read_tensors(shard))
        if any(tensor.name.endswith(_MTP_TENSOR) for tensor in tensors):
            return "draft-mtp"
    return PLAIN
