"""Turns a preset's `hf-repo` into local files."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from backends.cache import cache_dir, locked
from backends.errors import BackendError
from backends.job import run_job

_HUB_KEYS = ("hf-repo", "hf-file", "hf-token")


@dataclass(frozen=True)
class _Wanted:
    repo: str
    quant: str
    file: str
    projector: bool

    @property
    def receipt(self) -> Path:
        """Lists the files once all of them are here, which spares a reload any request."""
        digest = hashlib.sha256(json.dumps(asdict(self)).encode()).hexdigest()
        return cache_dir() / "receipts" / f"{digest[:24]}.json"


def fetch_files(options: Mapping[str, str]) -> dict[str, str]:
    """The options with `hf-repo`, `hf-file` and `hf-token` replaced by a local `model` and `mmproj`."""
    if not options.get("hf-repo"):
        return dict(options)
    repo, _, quant = options["hf-repo"].partition(":")
    has_projector = options.get("mmproj") or options.get("mmproj-url")
    wanted = _Wanted(
        repo,
        quant="" if quant.lower() == "latest" else quant.upper(),
        # Beside hf-repo, llama.cpp reads `model` as a file of that repository.
        file=options.get("hf-file") or options.get("model") or "",
        projector=options.get("mmproj-auto") != "false" and not has_projector,
    )
    local = _read_receipt(wanted.receipt)
    if local is None:
        # The token travels in the environment because other users can read a command line.
        env = {"HF_TOKEN": options["hf-token"]} if options.get("hf-token") else {}
        if options.get("offline") == "true":
            env["HF_HUB_OFFLINE"] = "1"
        run_job(f"fetch {options['hf-repo']}", _fetch, json.dumps(asdict(wanted)), env=env)
        local = _read_receipt(wanted.receipt)
    if local is None:
        raise BackendError(f"the files of {repo} changed while they were being fetched; try again")
    return {key: value for key, value in options.items() if key not in _HUB_KEYS} | local


def _read_receipt(path: Path) -> dict[str, str] | None:
    try:
        receipt = json.loads(path.read_bytes())
        complete = all(os.path.getsize(file) == size for file, size in receipt["sizes"].items())
        return dict(receipt["options"]) if complete else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _fetch(request: str) -> None:
    from backends.hub_repo import Repo
    from backends.hub_select import pick_model, pick_projector

    wanted = _Wanted(**json.loads(request))
    with locked(wanted.receipt):
        if _read_receipt(wanted.receipt):
            return
        repo = Repo(wanted.repo)
        projector = None
        with repo.explained():
            if wanted.file or any(name.endswith(".gguf") for name in repo.files):
                names = pick_model(repo.files, wanted.quant, wanted.file)
                # The projector comes first, so that a cached model implies that its projector is cached too.
                if wanted.projector and (name := pick_projector(repo.files, names[0])):
                    projector = repo.download(name)
                shards = [repo.download(name) for name in names]
            else:
                from backends.convert import converted

                shards = [converted(repo, wanted.quant)]
        options = {"model": str(shards[0])} | ({"mmproj": str(projector)} if projector else {})
        sizes = {str(path): path.stat().st_size for path in [*shards, projector] if path}
        draft = wanted.receipt.with_suffix(".partial")
        draft.write_text(json.dumps({"options": options, "sizes": sizes}))
        draft.replace(wanted.receipt)
