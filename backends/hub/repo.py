"""One Hugging Face repository: its listing, and resumable downloads into
huggingface-hub's cache.
"""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import huggingface_hub as hf
from huggingface_hub import constants, errors
from huggingface_hub.file_download import (
    _cache_commit_hash_for_specific_revision,
    http_get,
    repo_folder_name,
)
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from backends.cache import locked
from backends.errors import BackendError
from backends.hub.rate_limit import RateLimited, with_patience
from backends.job import Progress

_LISTING_TIMEOUT = 30
_MAIN = "main"


class _Reporting(io.BufferedWriter):
    """A file that is appended to, and says how far it has got."""

    def __init__(self, path: Path, step: str, total: int) -> None:
        super().__init__(io.FileIO(path, "ab"))
        self._progress = Progress(step, total, self.tell())

    def write(self, data: Any, /) -> int:
        self._progress.add(written := super().write(data))
        return written


class Repo:
    """One commit of a repository, so that a push during a download cannot mix two versions.

    It falls back on what is cached when the hub cannot be reached. Unless `required`, that may be
    nothing.
    """

    def __init__(self, name: str, required: bool = True, commit: str | None = None) -> None:
        """Without `commit`, it is the one that `main` names now."""
        self.name = name
        self.unreachable = ""
        self._snapshot: Path | None = None
        self._is_main = commit is None
        try:
            info = with_patience(
                lambda: hf.HfApi().model_info(name, revision=commit, timeout=_LISTING_TIMEOUT)
            )
            self._revision = commit or info.sha or _MAIN
            self.files = sorted(sibling.rfilename for sibling in info.siblings or [])
        except errors.HFValidationError as error:
            raise BackendError(
                "that is not a repository name; write `hf-repo` as owner/name[:quant]"
            ) from error
        except Exception as error:
            # The transport's errors differ between releases of huggingface-hub.
            self.unreachable = _explain(error)
            self._snapshot = self._cached_snapshot()
            if self._snapshot is None:
                if not required:
                    self.files = []
                    return
                raise BackendError(self.unreachable) from error
            cached = (path for path in self._snapshot.rglob("*") if path.is_file())
            self.files = sorted(path.relative_to(self._snapshot).as_posix() for path in cached)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Blame the connection, not the repository, for what a cached listing lacks."""
        try:
            yield
        except BackendError as error:
            if self.unreachable:
                raise BackendError(
                    f"the cached copy is incomplete and {self.unreachable}"
                ) from error
            raise

    def download(self, file: str) -> Path:
        if self._snapshot:
            return self._snapshot / file
        try:
            return with_patience(lambda: self._download(file))
        except BackendError:
            raise
        except Exception as error:
            raise BackendError(f"{file}: {_explain(error)}") from error

    def _download(self, file: str) -> Path:
        Progress(f"downloading {file}", 0)
        self._download_blob(file)
        path = Path(hf.hf_hub_download(self.name, file, revision=self._revision))
        if self._is_main:
            # Other programs find cached files by `refs/main`, which a commit's download leaves out.
            with suppress(OSError):
                _cache_commit_hash_for_specific_revision(str(self._folder), _MAIN, self._revision)
        return path

    @property
    def _folder(self) -> Path:
        return Path(constants.HF_HUB_CACHE).absolute() / repo_folder_name(
            repo_id=self.name, repo_type="model"
        )

    def _cached_snapshot(self) -> Path | None:
        return max(
            self._folder.glob("snapshots/*"), key=lambda path: path.stat().st_mtime, default=None
        )

    def _download_blob(self, file: str) -> None:
        """Put a large file where hf_hub_download looks for it.

        That function discards an interrupted download.
        """
        url = hf.hf_hub_url(self.name, file, revision=self._revision)
        remote = hf.get_hf_file_metadata(url)
        # Only large files are named by their SHA-256, and only Xet serves those
        # beyond the HTTP limit.
        digest = remote.etag or ""
        size = remote.size or 0
        is_large = re.fullmatch("[0-9a-f]{64}", digest)
        if not is_large or not 0 < size <= constants.MAX_HTTP_DOWNLOAD_SIZE:
            return
        blob = self._folder / "blobs" / digest
        linked = self._folder / "snapshots" / str(remote.commit_hash) / file
        headers = build_hf_headers()
        if urlsplit(remote.location).netloc != urlsplit(url).netloc:
            headers.pop("authorization", None)
        with locked(self._folder.parent / ".locks" / self._folder.name / f"{digest}.resume"):
            for path in (blob, linked):
                if path.exists() and path.stat().st_size == size:
                    return
                if path == linked and path.is_file() and not path.is_symlink():
                    # A download is a link to a blob, so someone else may have put this file here.
                    raise BackendError(
                        f"{path} differs from the repository's file. Name it in `model` to "
                        "serve it, or move it away to have the original fetched"
                    )
                path.unlink(missing_ok=True)
            blob.parent.mkdir(parents=True, exist_ok=True)
            partial = blob.with_suffix(".resume.incomplete")
            with _Reporting(partial, f"downloading {file}", size) as out:
                if out.tell() < size:
                    http_get(
                        remote.location,
                        out,
                        resume_size=out.tell(),
                        headers=headers,
                        expected_size=size,
                        displayed_filename=file,
                    )
            with partial.open("rb") as written:
                intact = hashlib.file_digest(written, "sha256").hexdigest() == digest
            if not intact:
                partial.unlink()
                raise BackendError(f"{file} arrived damaged and was discarded; try again")
            partial.replace(blob)


def _explain(error: Exception) -> str:
    if constants.HF_HUB_OFFLINE:
        return (
            "downloads are off and the model is not cached; "
            "run once without `offline` and HF_HUB_OFFLINE"
        )
    if isinstance(error, RateLimited):
        return str(error)
    if isinstance(error, errors.GatedRepoError):
        return (
            "the repository is gated; "
            "accept its terms on Hugging Face, then set HF_TOKEN or `hf-token`"
        )
    if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return (
            f"{constants.ENDPOINT} does not have it or denies access "
            f"(status {error.response.status_code}); "
            "check the name, and set HF_TOKEN or `hf-token` if it is private"
        )
    if isinstance(error, OSError) and error.errno:
        return f"{error}; set HF_HOME to a writable folder with free space"
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return f"{constants.ENDPOINT} could not be read ({cause}); check the network and try again"
