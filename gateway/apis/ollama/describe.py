"""Models as Ollama describes them. Nothing here loads one, but it reads their files' headers."""

import hashlib
import os
import re
import time
from collections.abc import Callable

from backends.errors import BackendError
from backends.gguf.info import ModelInfo, read_info, read_summary
from backends.gguf.purpose import quantisation_of, with_model_defaults
from backends.hardware.memory import HOST
from backends.workers.model_info import with_preset_template
from gateway.abilities import Abilities
from gateway.apis.ollama.answers import Details, RunningModel, Shown, Tag
from gateway.apis.ollama.encode import timestamp
from gateway.apis.ollama.keep_alive import FOREVER
from gateway.models import ListedModel
from gateway.presets.model import Preset
from gateway.routing.deployment import Deployment

THINKS = re.compile(r"think|reasoning|<\|channel", re.IGNORECASE)
DEFAULT_FAMILY = "llama"
INFILL_TOKEN = re.compile(r"fim.(prefix|begin)|<PRE>")
INFILL_KEYS = ("tokenizer.ggml.fim_pre_token_id", "tokenizer.ggml.prefix_token_id")
# The field is for a Go template, and ours are Jinja. Continue uses infill if it sees `.Suffix`.
INFILL_TEMPLATE = "{{ .Prompt }}{{ .Suffix }}"


def listing(name: str) -> Tag:
    """An entry with only a name, for a model whose file we cannot read."""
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
    entry, needs = tag(preset, deployment), deployment.memory
    is_busy = any(replica.busy for replica in deployment.replicas)
    idle = 0 if is_busy else time.monotonic() - deployment.last_used
    left = FOREVER if preset.worker.pin else min(deployment.idle_limit - idle, FOREVER)
    on_gpu = sum(size for pool, size in needs.items() if pool != HOST)
    return {
        **entry,
        "size": sum(needs.values()) or entry["size"],
        "size_vram": on_gpu,
        "expires_at": timestamp(time.time() + left),
        "context_length": deployment.context_size,
    }


def shown(preset: Preset, deployment: Deployment, abilities: Abilities) -> Shown:
    entry, info = tag(preset, deployment), _info(preset, deployment, read_info)
    metadata, family = info.metadata if info else {}, _family(info)
    facts = {
        key: value
        for key, value in metadata.items()
        if not key.startswith("tokenizer.chat_template")
    }
    facts["general.architecture"] = family
    # Clients size their prompts by this, so it is what a slot holds, not the trained length.
    if context := abilities.context:
        facts[f"{family}.context_length"] = context
    settings = {
        "num_ctx": context,
        "num_predict": preset.profile.max_tokens,
        **preset.profile.fields,
    }
    capabilities = _capabilities(preset, info, abilities)
    return {
        "modified_at": entry["modified_at"],
        "details": entry["details"],
        "modelfile": "",
        "parameters": "\n".join(
            f"{key} {value}" for key, value in settings.items() if isinstance(value, int | float)
        ),
        "template": INFILL_TEMPLATE if "insert" in capabilities else "",
        "model_info": facts,
        "capabilities": capabilities,
    }


def shown_remote(model: ListedModel) -> Shown:
    entry = listing(model["id"])
    size = model["meta"].get("n_ctx") or model["context_length"]
    sees = "image" in model["architecture"]["input_modalities"]
    context = {f"{DEFAULT_FAMILY}.context_length": size} if size else {}
    facts = {"general.architecture": DEFAULT_FAMILY} | context
    return {
        "details": entry["details"],
        "model_info": facts,
        "capabilities": ["completion", "tools", "vision"] if sees else ["completion", "tools"],
    }


def _capabilities(preset: Preset, info: ModelInfo | None, abilities: Abilities) -> list[str]:
    options = with_model_defaults(preset.worker.options, 0)
    if "true" in (options.get("embeddings"), options.get("reranking")):
        return ["embedding"]
    template = info.tool_template + info.chat_template if info else ""
    has = {
        "completion": True,
        "tools": True,  # If the template has no place for them, the system prompt describes them.
        "thinking": bool(THINKS.search(template)),
        "vision": "image" in abilities.inputs,
        "insert": info is not None and _can_infill(info),
    }
    return [name for name, present in has.items() if present]


def _can_infill(info: ModelInfo) -> bool:
    tokens = (*info.control_tokens, *info.user_tokens)
    return any(key in info.metadata for key in INFILL_KEYS) or any(map(INFILL_TOKEN.search, tokens))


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
    metadata = info.metadata if info else {}
    return str(metadata.get("general.architecture", DEFAULT_FAMILY))
