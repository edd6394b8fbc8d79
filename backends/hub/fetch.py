"""Turns a preset's `hf-repo` and `hf-repo-draft` into local files."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

from backends.cache import Cache, locked
from backends.errors import BackendError
from backends.hub.layout import cached_file
from backends.hub.select import pick_draft, pick_model, pick_projector
from backends.job import run_job

if TYPE_CHECKING:
    from backends.hub.repo import Repo

_REPO_KEYS = ("hf-repo", "hf-repo-draft", "hf-repo-v")
_HUB_KEYS = (*_REPO_KEYS, "hf-file", "hf-file-v", "hf-token")
_URL_KEYS = ("model-url", "mmproj-url")

_Role = Literal["model", "draft", "companion"]
_Found = tuple[dict[str, list[Path]], dict[str, str]]
"""The files of each option, of which it names the first, and the other options
that go with them.
"""


@dataclass(frozen=True)
class _Wanted:
    repo: str
    quant: str
    file: str
    projector: bool = False
    role: _Role = "model"
    """A `draft` comes from a repository of its own.

    A `companion` is a draft that may lie beside the model.
    """
    spec_type: str = ""

    @classmethod
    def named(cls, reference: str, file: str) -> "_Wanted":
        repo, _, quant = reference.partition(":")
        if os.path.isabs(file):  # A preset's paths were made absolute.
            file = os.path.relpath(file)
        return cls(repo, "" if quant.lower() == "latest" else quant.upper(), file)

    @property
    def reference(self) -> str:
        return ":".join(filter(None, (self.repo, self.quant)))

    def receipt(self, cache: Cache) -> Path:
        """Lists the files once all of them are here, which spares a reload any request."""
        identity = asdict(self)
        if self.role == "model":  # Receipts in users' caches are named without these.
            del identity["role"], identity["spec_type"]
        digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        return cache.folder / "receipts" / f"{digest[:24]}.json"


def fetch_files(cache: Cache, options: Mapping[str, str]) -> dict[str, str]:
    """The options with every repository replaced by local files: `model`, `mmproj` and
    `model-draft`.
    """
    if not any(options.get(key) for key in _REPO_KEYS):
        return dict(options)
    local = {key: value for key, value in options.items() if key not in _HUB_KEYS}
    spec_type, draft_file = options.get("spec-type", ""), options.get("model-draft", "")
    if options.get("hf-repo"):
        model = _wanted_model(options)
        local |= _obtain(cache, model, options)
        if "draft-" in spec_type and not draft_file and not options.get("hf-repo-draft"):
            companion = replace(model, projector=False, role="companion", spec_type=spec_type)
            cached = cached_file(local["model"])
            local |= _obtain(cache, companion, options, cached.commit if cached else "")
    if options.get("hf-repo-draft") and not os.path.isfile(draft_file):
        draft = _Wanted.named(options["hf-repo-draft"], draft_file)
        local |= _obtain(cache, replace(draft, role="draft", spec_type=spec_type), options)
    if options.get("hf-repo-v"):
        vocoder = _Wanted.named(options["hf-repo-v"], options.get("hf-file-v", ""))
        local["model-vocoder"] = _obtain(cache, vocoder, options)["model"]
    return local


def cached_files(cache: Cache, options: Mapping[str, str]) -> dict[str, str]:
    """The options with the model's local files if it has been fetched, and else with none."""
    if not options.get("hf-repo"):
        return dict(options)
    others = {key: value for key, value in options.items() if key != "model"}
    return others | (_read_receipt(_wanted_model(options).receipt(cache)) or {})


def fetched_references(cache: Cache) -> dict[str, list[str]]:
    """Each `USER/REPO:TAG` that was fetched, under the model file that it led to."""
    references: dict[str, list[str]] = {}
    for path in sorted(cache.folder.glob("receipts/*.json")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            receipt = json.loads(path.read_bytes())
            references.setdefault(receipt["options"]["model"], []).append(receipt["reference"])
    return references


def _wanted_model(options: Mapping[str, str]) -> _Wanted:
    # Beside a repository, llama.cpp reads `model` and `model-draft` as files of that repository.
    model = _Wanted.named(options["hf-repo"], options.get("hf-file") or options.get("model", ""))
    has_projector = options.get("mmproj") or options.get("mmproj-url")
    return replace(model, projector=options.get("mmproj-auto") != "false" and not has_projector)


def token_for_urls(options: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """HF_TOKEN for a worker that downloads by itself, and only from the hub: older builds send
    it to any host.
    """
    origins = {_origin(options[key]) for key in _URL_KEYS if options.get(key)}
    if origins != {_origin(env.get("HF_ENDPOINT") or "https://huggingface.co")}:
        return {}
    from huggingface_hub import get_token

    token = options.get("hf-token") or env.get("HF_TOKEN") or get_token()
    return {"HF_TOKEN": token} if token else {}


def _origin(url: str) -> tuple[str, ...]:
    try:
        return urlsplit(url.lower())[:2]
    except ValueError as error:
        raise BackendError(f"{url} is not a URL: {error}") from error


def _obtain(
    cache: Cache, wanted: _Wanted, options: Mapping[str, str], model_commit: str = ""
) -> dict[str, str]:
    receipt = wanted.receipt(cache)
    local = _read_receipt(receipt)
    if local is None:
        # The token travels in the environment because other users can read a command line.
        env = {"HF_TOKEN": options["hf-token"]} if options.get("hf-token") else {}
        if options.get("offline") == "true":
            env["HF_HUB_OFFLINE"] = "1"
        arguments = (str(cache.folder), json.dumps(asdict(wanted)), model_commit)
        run_job(f"fetch {wanted.reference}", _fetch, *arguments, env=env)
        local = _read_receipt(receipt)
    if local is None and wanted.role != "companion":
        raise BackendError(
            f"the files of {wanted.repo} changed while they were being fetched; try again"
        )
    return local or {}


def _read_receipt(path: Path) -> dict[str, str] | None:
    try:
        receipt = json.loads(path.read_bytes())
        complete = all(os.path.getsize(file) == size for file, size in receipt["sizes"].items())
        return dict(receipt["options"]) if complete else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _fetch(folder: str, request: str, model_commit: str) -> None:
    cache = Cache(Path(folder))
    wanted = _Wanted(**json.loads(request))
    receipt = wanted.receipt(cache)
    with locked(receipt):
        if _read_receipt(receipt) is not None:
            return
        repo = _repository(wanted, model_commit)
        with repo.explained():
            files, settings = _download(cache, repo, wanted)
        if not files and repo.unreachable:
            return  # Only the hub can say that there is no companion.
        options = {name: str(paths[0]) for name, paths in files.items()} | settings
        sizes = {str(path): path.stat().st_size for paths in files.values() for path in paths}
        partial = receipt.with_suffix(".partial")
        tagged = {"reference": wanted.reference} if wanted.quant and not wanted.file else {}
        partial.write_text(json.dumps({"options": options, "sizes": sizes} | tagged))
        partial.replace(receipt)


def _repository(wanted: _Wanted, model_commit: str) -> "Repo":
    """A companion comes from its model's commit, unless it was published later."""
    from backends.hub.repo import Repo

    if model_commit:
        repo = Repo(wanted.repo, required=False, commit=model_commit)
        if pick_draft(repo.files, wanted.quant, wanted.file, wanted.spec_type):
            return repo
    return Repo(wanted.repo, required=wanted.role != "companion")


def _download(cache: Cache, repo: "Repo", wanted: _Wanted) -> _Found:
    match wanted.role:
        case "model":
            return _model(cache, repo, wanted)
        case "draft":
            return _draft(cache, repo, wanted)
        case "companion":
            return _companion(repo, wanted)


def _model(cache: Cache, repo: "Repo", wanted: _Wanted) -> _Found:
    if not wanted.file and not any(name.endswith(".gguf") for name in repo.files):
        from backends.hub.convert import converted

        return {"model": [converted(cache, repo, wanted.quant)]}, {}
    names = pick_model(repo.files, wanted.quant, wanted.file)
    files = {}
    # The projector comes first, so that a cached model implies that its projector is cached too.
    if wanted.projector and (projector := pick_projector(repo.files, names[0])):
        files["mmproj"] = [repo.download(projector)]
    return {"model": [repo.download(name) for name in names]} | files, {}


def _companion(repo: "Repo", wanted: _Wanted) -> _Found:
    """Nothing if there is none, since a model may have its draft layers built in."""
    picked = pick_draft(repo.files, wanted.quant, wanted.file, wanted.spec_type)
    if picked is None:
        return {}, {}
    spec_type, names = picked
    files = [repo.download(name) for name in names]
    return {"model-draft": files}, {"spec-type": wanted.spec_type or spec_type}


def _draft(cache: Cache, repo: "Repo", wanted: _Wanted) -> _Found:
    if not wanted.file:
        files, settings = _companion(repo, wanted)
        if files:
            return files, settings
    files, _ = _model(cache, repo, wanted)
    return {"model-draft": files["model"]}, {}
