"""What the dialects need to know of a model, drawn from its GGUF's facts."""

import os
import re
from functools import lru_cache
from weakref import WeakKeyDictionary

from backends.errors import BackendError
from backends.gguf.info import ModelInfo, read_info
from backends.spec import WorkerSpec
from backends.workers.model_info import with_preset_template
from backends.workers.worker import Worker
from gateway.dialects.plan import ModelText
from gateway.dialects.vocabulary import Vocabulary
from gateway.families.table import BY_NAME, FORWARD, family_of
from gateway.presets.model import Preset

STRUCTURAL = re.compile(r"<[|｜].{2,}>|<.{2,}[|｜]>")
_vocabularies: WeakKeyDictionary[Worker, dict[str | None, Vocabulary]] = WeakKeyDictionary()


def model_text(spec: WorkerSpec, info: ModelInfo, media_marker: str, chat_route: bool) -> ModelText:
    prefill = spec.options.get("prefill-assistant") != "false"
    # llama.cpp does not count gpt-oss's and Gemma's turn markers as control tokens, though they forge a turn as well.
    structural = (text for text in info.user_tokens if STRUCTURAL.fullmatch(text))
    markers = "\0".join([*info.control_tokens, *structural, media_marker])
    texts = (info.chat_template, info.tool_template, info.bos, info.eos)
    return ModelText(*texts, info.add_bos, media_marker, prefill, markers, chat_route)


def vocabulary_of(worker: Worker, family: str | None) -> Vocabulary:
    known, info = _vocabularies.setdefault(worker, {}), worker.info
    if family not in known:
        known[family] = Vocabulary.of(
            BY_NAME.get(family or ""), info.control_tokens, info.user_tokens, info.end_tokens
        )
    return known[family]


def dialect_of(preset: Preset, loaded: ModelInfo | None) -> str | None:
    """A family's name or `worker`. None while the model's template is out of reach. This may read the file."""
    if preset.profile.dialect != "auto":
        return preset.profile.dialect
    if loaded:
        return _detect(loaded)
    try:
        options = preset.worker.options
        return _detect_in_file(tuple(options.items()), os.stat(options["model"]).st_mtime_ns)
    except (KeyError, OSError, BackendError):
        return None


@lru_cache(maxsize=4096)
def _detect_in_file(options: tuple[tuple[str, str], ...], _modified: int) -> str:
    return _detect(with_preset_template(read_info(dict(options)["model"]), dict(options)))


def _detect(info: ModelInfo) -> str:
    family = family_of(info.tool_template or info.chat_template)
    return family.name if family else FORWARD
