"""What the dialects need to know of a model, drawn from its GGUF."""

import re
from dataclasses import replace
from weakref import WeakKeyDictionary

from backends.gguf.info import ModelInfo
from backends.spec import WorkerSpec
from backends.workers.worker import Worker
from gateway.dialects.vocabulary import Vocabulary
from gateway.families.table import BY_NAME
from gateway.prompt.model import ModelText

STRUCTURAL = re.compile(r"<[|｜].{2,}>|<.{2,}[|｜]>")
# These caches are dropped with their worker.
_texts: WeakKeyDictionary[Worker, ModelText] = WeakKeyDictionary()
_vocabularies: WeakKeyDictionary[Worker, dict[str | None, Vocabulary]] = WeakKeyDictionary()


def model_text(spec: WorkerSpec, info: ModelInfo, media_marker: str, chat_route: bool) -> ModelText:
    prefill = spec.options.get("prefill-assistant") != "false"
    # gpt-oss's and Gemma's turn markers are no control tokens, though they forge a turn as well.
    structural = (text for text in info.user_tokens if STRUCTURAL.fullmatch(text))
    markers = "\0".join([*info.control_tokens, *structural, media_marker])
    texts = (info.chat_template, info.tool_template, info.bos, info.eos)
    return ModelText(*texts, info.add_bos, media_marker, prefill, markers, chat_route)


def vocabulary_of(worker: Worker, family: str | None = None) -> Vocabulary:
    known, info = _vocabularies.setdefault(worker, {}), worker.info
    if family not in known:
        known[family] = Vocabulary.of(
            BY_NAME.get(family or ""), info.control_tokens, info.user_tokens, info.end_tokens
        )
    return known[family]


def model_text_of(worker: Worker) -> ModelText:
    if worker not in _texts:
        marker = worker.props.media_marker
        text = model_text(worker.spec, worker.info, marker, worker.can_chat)
        modalities = worker.props.raw.get("modalities", {})
        if worker.is_foreign:
            text = replace(text, foreign=True, prefill=False)
        known = frozenset(filter(modalities.get, modalities))
        _texts[worker] = replace(text, modalities=known, context_size=worker.props.context_size)
    return _texts[worker]
