"""Hugging Face's cache, llama.cpp's, and the models that we converted from the former."""

import glob
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from backends.cache import Cache
from backends.errors import BackendError
from backends.gguf.purpose import quantisation_of
from backends.hub.layout import cached_file
from backends.hub.select import DEFAULT_QUANTS, with_quant
from backends.stores.found import Findings, Found
from backends.stores.pairing import Paired, Takes, folders_under, in_a_repository, pair

HUGGING_FACE, LLAMA_CPP, CONVERTED = "huggingface", "llama.cpp", "converted"
_TAG = re.compile(r"[-.]([A-Za-z0-9_]+)$")
_CONVERTED = re.compile(r"(.+?)--(.+)-[0-9a-f]{12}-(\w+)")


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()


def hub_folder() -> Path:
    """As huggingface-hub finds it, which takes longer to import than a start may."""
    home = os.environ.get("HF_HOME") or user_cache() / "huggingface"
    named = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    return Path(named or Path(home, "hub")).expanduser().absolute()


def in_hub_cache(root: Path, source: str = HUGGING_FACE) -> Findings:
    """Named `owner/repository:TAG`, and what llama-server's router calls it works too."""
    findings = Findings()
    for repository in sorted(root.glob("models--*")):
        files: dict[Path, Path] = {}
        snapshots = _snapshots(repository)
        for snapshot in snapshots:
            for _, ggufs in folders_under(snapshot, findings.skipped):
                files |= {file.relative_to(snapshot): file for file in ggufs}
        newest = [files[name] for name in sorted(files)]
        models = pair(newest, findings.skipped, in_a_repository(newest))
        # A file that was renamed upstream leaves its tag to its successor.
        models.sort(key=lambda model: list(map(model.file.is_relative_to, snapshots)))
        name = repository.name.removeprefix("models--").replace("--", "/")
        findings.models += _tagged(name, models, source)
    return findings


def _snapshots(repository: Path) -> list[Path]:
    """The current one last."""
    current = ""
    with suppress(OSError, ValueError):
        current = (repository / "refs" / "main").read_text().strip()
    found = [repository / path for path in glob.glob("snapshots/*/", root_dir=repository)]
    return sorted(found, key=lambda path: (path.name == current, path.stat().st_mtime))


def _tagged(repository: str, models: list[Paired], source: str) -> list[Found]:
    by_tag: dict[str, Paired] = {}
    for model in models:
        folders = _folders_in_snapshot(model.file)
        tag = _tag(model.stem, folders)
        whole_name = "-".join([*folders, model.stem])
        choices = [tag] if tag or len(models) == 1 else []
        choices += [model.stem, whole_name, f"{whole_name}-{len(by_tag)}"]
        by_tag[next(choice for choice in choices if choice not in by_tag)] = model
    usual = next((tag for tag in (*DEFAULT_QUANTS, *by_tag) if tag in by_tag), None)
    found = []
    for tag, model in by_tag.items():
        aliases = [repository] if tag == usual else []
        if (routers_tag := _last_word(model.stem)) not in (tag, ""):
            aliases.append(f"{repository}:{routers_tag}")
        name = f"{repository}:{tag}".rstrip(":")
        found.append(Found(name, source, model.keys, tuple(aliases), model.fault))
    return found


def _tag(stem: str, folders: list[str]) -> str:
    """The last word, unless the quantisation stands elsewhere, as in `x-q4_k_m-imat`."""
    last_word = _last_word(stem)
    if quantisation_of(last_word, {}):
        return last_word
    return quantisation_of("/".join([*folders, stem]), {}) or last_word


def _last_word(stem: str) -> str:
    return word[1].upper() if (word := _TAG.search(stem)) else ""


def _folders_in_snapshot(file: Path) -> list[str]:
    cached = cached_file(file.as_posix())
    return cached.name.split("/")[:-1] if cached else []


def origin_of(path: str, tag: str) -> dict[str, str]:
    """The preset keys that fetch a cached file. A tag is preferred, as it survives a renaming."""
    if not (cached := cached_file(path)):
        raise BackendError(f"{path} is not in Hugging Face's cache")
    if tag and with_quant([cached.name], tag):
        return {"hf-repo": f"{cached.repository}:{tag}"}
    return {"hf-repo": cached.repository, "hf-file": cached.name}


def in_llama_cpp_cache() -> Findings:
    """Newer builds lay it out as Hugging Face does. Older ones kept files and manifests in it."""
    on_mac = Path("~/Library/Caches/llama.cpp").expanduser()
    usual = on_mac if on_mac.is_dir() else user_cache() / "llama.cpp"
    root = Path(os.environ.get("LLAMA_CACHE") or usual).expanduser().absolute()
    findings = Findings() if root == hub_folder() else in_hub_cache(root, LLAMA_CPP)
    listed = [found for path in sorted(root.glob("manifest=*.json")) if (found := _listed(path))]
    taken = {path for found in listed for path in found.keys.values()}
    others = [file for file in sorted(root.glob("*.gguf")) if str(file) not in taken]
    findings.models += listed
    findings.models += [
        Found(model.stem, LLAMA_CPP, model.keys, fault=model.fault)
        for model in pair(others, findings.skipped, Takes.NONE)
        if str(model.file) not in taken
    ]
    return findings


def _listed(manifest: Path) -> Found | None:
    """Without a usable manifest, a file is still found under its own name."""
    try:
        _, *repository, tag = manifest.stem.split("=")
        # The oldest builds wrote `owner_name`.
        owner, name = repository if repository[1:] else repository[0].split("_", 1)
        entries = json.loads(manifest.read_bytes())
        keys = {
            key: str(manifest.with_name(f"{owner}/{name}/{file['rfilename']}".replace("/", "_")))
            for key, entry in (("model", "ggufFile"), ("mmproj", "mmprojFile"))
            if (file := entries.get(entry))
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    keys = {key: path for key, path in keys.items() if os.path.exists(path)}
    reference = f"{owner}/{name}:{tag}".removesuffix(":latest")
    return Found(reference, LLAMA_CPP, keys, (f"{owner}/{name}",)) if "model" in keys else None


def conversions(cache: Cache) -> list[tuple[Path, str, str]]:
    """Each converted file with its repository and quantisation, the oldest first."""
    files = sorted(cache.folder.glob("models/*.gguf"), key=os.path.getmtime)
    return [
        (file, f"{named[1]}/{named[2]}", named[3])
        for file in files
        if (named := _CONVERTED.fullmatch(file.stem))
    ]


def converted_by_us(cache: Cache) -> Findings:
    by_repository: dict[str, dict[str, Paired]] = {}
    for file, repository, quantisation in conversions(cache):
        forms = by_repository.setdefault(repository, {})
        forms[quantisation] = Paired(file, {"model": str(file)}, None)
    return Findings(
        [
            found
            for repository, forms in by_repository.items()
            for found in _tagged(repository, list(forms.values()), CONVERTED)
        ]
    )
