"""Ollama's store: a manifest for each name, which lists blobs by their digests."""

import json
import os
import re
from pathlib import Path
from typing import Any

from backends.gguf.header import mapped, read_first_values
from backends.gguf.purpose import own_value
from backends.stores.found import Findings, Found, Skipped

OLLAMA = "ollama"
_USUAL_FOLDERS = ("~/.ollama/models", "/usr/share/ollama/.ollama/models", "/var/lib/ollama/models")
_LAYER = "application/vnd.ollama.image."
_FILES = {"model": "model", "projector": "mmproj", "adapter": "lora"}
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
}
_OWN_ARCHITECTURES = ("gptoss", "mllama", "qwen25vl", "glm4moelite", "deepseekocr", "glmocr")
_INSTEAD = "pull a GGUF of it from Hugging Face"


def in_ollama() -> Findings:
    findings = Findings()
    named = os.environ.get("OLLAMA_MODELS")
    for folder in [named] if named else _USUAL_FOLDERS:
        root = Path(folder).expanduser().absolute()
        if not os.path.isdir(root / "manifests"):
            continue
        for manifest in sorted(root.glob("manifests/*/*/*/[!.]*")):
            try:
                findings.models.append(_model(root, manifest))
            except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
                findings.skipped.append(Skipped(manifest, f"it is no usable manifest: {error}"))
    return findings


def _model(root: Path, manifest: Path) -> Found:
    *path, tag = manifest.relative_to(root / "manifests").parts
    name = "/".join(path).removeprefix("registry.ollama.ai/").removeprefix("library/")
    blobs = {
        layer["mediaType"].removeprefix(_LAYER): _blob(root, layer["digest"])
        for layer in json.loads(manifest.read_bytes()).get("layers") or ()
    }
    keys = {key: str(blobs[kind]) for kind, key in _FILES.items() if kind in blobs}
    fault = _fault(blobs)
    if "params" in blobs and not fault:
        keys |= _settings(json.loads(blobs["params"].read_bytes()))
    return Found(f"{name}:{tag}", OLLAMA, keys, fault=fault)


def _blob(root: Path, digest: str) -> Path:
    return root / "blobs" / re.sub(r"\W", "-", digest)


def _settings(parameters: dict[str, Any]) -> dict[str, str]:
    given = {key: parameters.get(name) for name, key in _PARAMETERS.items()}
    return {key: str(value) for key, value in given.items() if type(value) in (int, float)}


def _fault(blobs: dict[str, Path]) -> str | None:
    if "model" not in blobs:
        kind = "is not in GGUF format" if "tensor" in blobs else "runs in Ollama's cloud"
        return f"it {kind}; {_INSTEAD}"
    try:
        with mapped(str(blobs["model"])) as data:
            metadata = read_first_values(data)
    except OSError as error:
        return f"its blob cannot be read: {error.strerror}"
    except ValueError as error:
        return f"its blob is no usable GGUF: {error}"
    if (architecture := metadata.get("general.architecture")) in _OWN_ARCHITECTURES:
        return f"only Ollama's own engine knows the architecture {architecture}; {_INSTEAD}"
    if own_value(metadata, "vision.block_count"):
        return f"its vision tensors are inside the model, which only Ollama reads; {_INSTEAD}"
    return None
