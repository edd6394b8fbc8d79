"""Models as Ollama describes them. Nothing here loads one, but it reads their files' headers."""

import hashlib
import math
import os
import re
import time
from collections.abc import Callable

from backends.errors import BackendError
from backends.gguf.info import ModelInfo, read_info, read_summary
from backends.gguf.purpose import quantisation_of, with_model_defaults
from backends.hardware.memory import HOST
from backends.workers.model_info import with_preset_template
from gateway.apis.ollama.answers import Details, RunningModel, Shown, Tag
from gateway.apis.ollama.encode import timestamp
from gateway.apis.ollama.keep_alive import FOREVER
from gateway.models import ListedModel
from gateway.presets.model import Preset
from gateway.routing.deployment import Deployment

THINKS = re.compile(r"think|reasoning|<\|channel", re.IGNORECASE)
DEFAULT_FAMILY = "llama"


def listing(name: str) -> Tag:
    """All that can be said of a model whose file is out of reach."""
    details: Details = {
        "parent_model": "",
        "format": "gguf",
        "family": "",
        "families": [],
        "parameter_size": "",
        "quantization_level": "",
    }
    return {
        "name": name,
        "model": name,
        "modified_at": timestamp(0),
        "size": 0,
        "digest": hashlib.sha256(name.encode()).hexdigest(),
        "details": details,
    }


def tag(preset: Preset, deployment: Deployment) -> Tag:
    entry, options = listing(preset.name), preset.worker.options
    file = options.get("model") or options.get("hf-file") or options.get("hf-repo", "")
    info = _info(preset, deployment, read_summary)
    quantisation = quantisation_of(os.path.basename(file), info.metadata if info else {})
    entry["details"]["quantization_level"] = quantisation
    if os.path.isfile(file):
        entry["modified_at"] = timestamp(os.path.getmtime(file))
    if info:
        family, size = _family(info), str(info.metadata.get("general.size_label", ""))
        entry["details"] |= {"family": family, "families": [family], "parameter_size": size}
        entry["size"] = info.size
    return entry


def running(preset: Preset, deployment: Deployment) -> RunningModel:
    entry, needs = tag(preset, deployment), deployment.needs or {}
    idle = (
        0
        if any(replica.busy for replica in deployment.replicas)
        else time.monotonic() - deployment.last_used
    )
    left = FOREVER if preset.worker.pin else min(deployment.idle_limit - idle, FOREVER)
    on_gpu = sum(size for pool, size in needs.items() if pool != HOST)
    return {
        **entry,
        "size": sum(needs.values()) or entry["size"],
        "size_vram": on_gpu,
        "expires_at": timestamp(time.time() + left),
        "context_length": deployment.context_size,
    }


def shown(preset: Preset, deployment: Deployment) -> Shown:
    entry, info = tag(preset, deployment), _info(preset, deployment, read_info)
    metadata, family = info.metadata if info else {}, _family(info)
    facts = {
        key: value
        for key, value in metadata.items()
        if not key.startswith("tokenizer.chat_template")
    }
    facts["general.architecture"] = family
    # Clients size their prompts by this, so it is what a slot holds, not the trained length.
    if (
        context := deployment.context_size
        or preset.worker.context_size
        or min(metadata.get(f"{family}.context_length", 0), preset.worker.max_context or math.inf)
    ):
        facts[f"{family}.context_length"] = context
    settings = {
        "num_ctx": context,
        "num_predict": preset.profile.max_tokens,
        **preset.profile.fields,
    }
    return {
        "modified_at": entry["modified_at"],
        "details": entry["details"],
        "modelfile": "",
        "parameters": "\n".join(
            f"{key} {value}" for key, value in settings.items() if isinstance(value, int | float)
        ),
        # This field is for a Go template, and ours are Jinja.
        "template": "",
        "model_info": facts,
        "capabilities": _capabilities(preset, deployment, info),
    }


def shown_remote(model: ListedModel) -> Shown:
    entry = listing(model["id"])
    context = (
        {f"{DEFAULT_FAMILY}.context_length": model["context_length"]}
        if model.get("context_length")
        else {}
    )
    facts = {"general.architecture": DEFAULT_FAMILY} | context
    return {
        "details": entry["details"],
        "model_info": facts,
        "capabilities": ["completion", "tools"],
    }


def _capabilities(preset: Preset, deployment: Deployment, info: ModelInfo | None) -> list[str]:
    options = with_model_defaults(preset.worker.options, 0)
    if any(
        options.get(key) == "true" for key in ("embeddings", "embedding", "reranking", "rerank")
    ):
        return ["embedding"]
    template = info.tool_template + info.chat_template if info else ""
    modalities = [
        replica.worker.props.raw.get("modalities") or {}
        for replica in deployment.replicas
        if replica.worker and replica.ready
    ]
    has = {
        "completion": True,
        # A client offers no tools without this, so an unseen template is taken to have them.
        "tools": not template or "tool" in template,
        "thinking": bool(THINKS.search(template)),
        "vision": any(m.get("vision") for m in modalities)
        or bool(options.keys() & {"mmproj", "mmproj-url"}),
        "insert": bool(
            info
            and any(re.search("fim.(prefix|begin)|<PRE>", text) for text in info.control_tokens)
        ),
    }
    return [name for name, present in has.items() if present]


def _info(
    preset: Preset, deployment: Deployment, read: Callable[[str], ModelInfo]
) -> ModelInfo | None:
    try:
        return deployment.info or with_preset_template(
            read(preset.worker.options["model"]), preset.worker.options
        )
    except (KeyError, BackendError):
        return None


def _family(info: ModelInfo | None) -> str:
    return (
        str(info.metadata.get("general.architecture", DEFAULT_FAMILY)) if info else DEFAULT_FAMILY
    )
