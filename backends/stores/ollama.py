"""Ollama's store: a manifest for each name, which lists blobs by their digests."""

import json
import os
from pathlib import Path
from typing import Any

from backends.errors import BackendError
from backends.gguf.header import read_first_values
from backends.gguf.info import read_summary
from backends.gguf.purpose import architecture_value, purpose_of
from backends.stores.found import Findings, Found, Skipped
from backends.stores.go_template import BARE_PROMPT, as_jinja, has_words_of_its_own
from backends.stores.ollama_manifests import Manifest, blob_path, manifest_files, read_manifests

OLLAMA = "ollama"
_USUAL_FOLDERS = ("~/.ollama/models", "/usr/share/ollama/.ollama/models", "/var/lib/ollama/models")
_LAYER = "application/vnd.ollama.image."
_FILES = {
    "model": "model",
    "projector": "mmproj",
    "system": "system-prompt-file",
    "messages": "messages-file",
}
_TEMPLATE_KEYS = ("chat-template-file", "chat-template", "jinja")
_PARAMETERS = {
    "num_ctx": "ctx-size",
    "num_predict": "n-predict",
    "temperature": "temperature",
    "top_k": "top-k",
    "top_p": "top-p",
    "min_p": "min-p",
    "repeat_penalty": "repeat-penalty",
    "presence_penalty": "presence-penalty",
    "frequency_penalty": "frequency-penalty",
    "repeat_last_n": "repeat-last-n",
    "typical_p": "typical-p",
    "seed": "seed",
    "num_keep": "keep",
    "mirostat": "mirostat",
    "mirostat_eta": "mirostat-lr",
    "mirostat_tau": "mirostat-ent",
}
_OWN_ARCHITECTURES = ("gptoss", "mllama", "qwen25vl", "glm4moelite", "deepseekocr", "glmocr")
_INSTEAD = "pull a GGUF of it from Hugging Face"


def in_ollama() -> Findings:
    findings = Findings()
    named = os.environ.get("OLLAMA_MODELS")
    for folder in [named] if named else _USUAL_FOLDERS:
        root = Path(folder).expanduser().absolute()
        for name, file in manifest_files(root).items():
            try:
                forms = [_model(root, name, manifest) for manifest in read_manifests(root, file)]
                findings.models.append(min(forms, key=lambda form: form.fault is not None))
            except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
                findings.skipped.append(Skipped(file, f"it is no usable manifest: {error}"))
    return findings


def _model(root: Path, name: str, listed: Manifest) -> Found:
    layers = [
        (layer["mediaType"].removeprefix(_LAYER), blob_path(root, layer["digest"]))
        for layer in listed.get("layers") or ()
    ]
    blobs, adapters = dict(layers), [blob for kind, blob in layers if kind == "adapter"]
    keys = {key: str(blobs[kind]) for kind, key in _FILES.items() if kind in blobs}
    if adapters:
        keys["lora"] = ",".join(map(str, adapters))
    try:
        _require_one_file(layers)
        _require_loadable(blobs, adapters)
    except BackendError as error:
        return Found(name, OLLAMA, keys, fault=str(error))
    if "params" in blobs:
        keys |= _settings(json.loads(blobs["params"].read_bytes()))
    try:
        keys |= _template(blobs, _renderer(root, listed))
    except BackendError as error:
        return Found(name, OLLAMA, keys, fault=str(error), mended_by=_TEMPLATE_KEYS)
    return Found(name, OLLAMA, keys)


def _settings(parameters: dict[str, Any]) -> dict[str, str]:
    given = {key: parameters.get(name) for name, key in _PARAMETERS.items()}
    keys = {key: str(value) for key, value in given.items() if type(value) in (int, float)}
    if keys.get("n-predict") == "0":  # To Ollama this means no limit.
        del keys["n-predict"]
    if stops := parameters.get("stop"):
        keys["stop"] = json.dumps(stops)
    return keys


def _renderer(root: Path, manifest: Manifest) -> str:
    """The name of the code in Ollama that writes this model's prompts, in place of a template."""
    digest = manifest.get("config", {}).get("digest")
    if not digest or not (config := blob_path(root, digest)).exists():
        return ""
    return str(json.loads(config.read_bytes()).get("renderer") or "")


def _template(blobs: dict[str, Path], renderer: str) -> dict[str, str]:
    """The `chat-template` key, if one is needed. Raises BackendError if no template is usable."""
    model = str(blobs["model"])
    info = read_summary(model)
    layer = blobs.get("template") or blobs.get("prompt")
    source = layer.read_bytes().decode() if layer else BARE_PROMPT
    if purpose_of(model) != "chat":
        return {}
    if info.chat_template and (renderer or not has_words_of_its_own(source, info.chat_template)):
        return {}
    if not renderer and (jinja := as_jinja(source)):
        return {"chat-template": jinja}
    if info.chat_template:
        raise BackendError(
            "its TEMPLATE has text that the GGUF's template lacks, and only Ollama can run it; "
            "set `chat-template-file` in a section of its name, or `jinja = true` for the GGUF's"
        )
    raise BackendError(
        "its GGUF has no chat template, and only Ollama can run its Go template; "
        f"set `chat-template-file` in a section of its name, or {_INSTEAD}"
    )


def _require_one_file(layers: list[tuple[str, Path]]) -> None:
    if sum(kind == "model" for kind, _ in layers) > 1:
        raise BackendError(
            f"it is split into blobs whose names do not show llama.cpp the other shards; {_INSTEAD}"
        )


def _require_loadable(blobs: dict[str, Path], adapters: list[Path]) -> None:
    """Raises BackendError with the reason why llama.cpp cannot load the model."""
    if "model" not in blobs:
        kind = "is not in GGUF format" if "tensor" in blobs else "runs in Ollama's cloud"
        raise BackendError(f"it {kind}; {_INSTEAD}")
    metadata = _metadata(blobs["model"], "blob")
    if (architecture := metadata.get("general.architecture")) in _OWN_ARCHITECTURES:
        raise BackendError(
            f"only Ollama's own engine knows the architecture {architecture}; {_INSTEAD}"
        )
    if architecture_value(metadata, "vision.block_count"):
        raise BackendError(
            f"its vision tensors are inside the model, which only Ollama reads; {_INSTEAD}"
        )
    for adapter in adapters:
        _metadata(adapter, "adapter")


def _metadata(file: Path, role: str) -> dict[str, Any]:
    try:
        return read_first_values(str(file))
    except OSError as error:
        raise BackendError(f"its {role} cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise BackendError(f"its {role} is no usable GGUF: {error}") from error
