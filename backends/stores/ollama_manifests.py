"""Where Ollama keeps the manifests of each name, in its present layout and in its earlier one."""

import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

Manifest = dict[str, Any]
_FOLDERS = ("manifests", "manifests-v2")
"""Ollama may keep a name in both, and then reads the later."""
_PUBLIC_HOSTS = ("registry.ollama.ai", "ollama.com")
_RUNNERS = {"llamacpp": 0, "mlx": 2}
"""The order of preference. Ollama's own engine, which also reads GGUFs, comes between these."""


def manifest_files(root: Path) -> dict[str, Path]:
    """Each model's manifest, under the name that `ollama list` shows."""
    files: dict[str, Path] = {}
    for folder in _FOLDERS:
        if os.path.isdir(root / folder):
            paths = sorted(root.glob(f"{folder}/*/*/*/[!.]*"))
            files |= {_name(*path.parts[-4:]): path for path in paths}
    return files


def _name(host: str, namespace: str, model: str, tag: str) -> str:
    name = f"{namespace}/{model}:{tag}"
    return name.removeprefix("library/") if host in _PUBLIC_HOSTS else f"{unquote(host)}/{name}"


def read_manifests(root: Path, file: Path) -> list[Manifest]:
    """The file's manifest, or those that it lists for several runners, the best for us first.

    An entry of a list is a manifest or the digest of one. Ollama may have pulled only some.
    """
    manifest = json.loads(file.read_bytes())
    if "manifests" not in manifest:
        return [manifest]
    pulled = []
    for entry in sorted(manifest["manifests"], key=_preference):
        if entry.get("layers"):
            pulled.append(entry)
        elif (blob := blob_path(root, entry["digest"])).exists():
            pulled.append(json.loads(blob.read_bytes()))
    if not pulled:
        raise ValueError("none of the manifests that it lists has been pulled")
    return pulled


def _preference(entry: Manifest) -> int:
    return _RUNNERS.get(entry.get("runner", "").lower(), 1)


def blob_path(root: Path, digest: str) -> Path:
    return root / "blobs" / re.sub(r"\W", "-", digest)
