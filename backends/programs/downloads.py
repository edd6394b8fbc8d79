"""Fetches builds over a network that may drop a connection."""

import hashlib
import logging
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import httpx

from backends.errors import BackendError
from backends.programs.archives import Progress

logger = logging.getLogger(__name__)
T = TypeVar("T")

PAUSES: tuple[float, ...] = (1, 3, 9)
"""The seconds before each further try. A try that brings new bytes starts the series again."""
TIMEOUT = httpx.Timeout(30, connect=5)
PROGRESS_FROM_BYTES = 10_000_000
"""A conda install has dozens of small packages, whose progress would fill the log."""
_NO_CONNECTION = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.ProxyError,
    httpx.UnsupportedProtocol,
    httpx.InvalidURL,
)


class NetworkFault(BackendError):
    """A failure that may be gone at a later try, with no change on this machine."""


class Unreachable(NetworkFault):
    """No connection was made at all, as when this machine is offline."""


class WrongDigest(BackendError):
    """A whole file arrived, and it is not the one that was published."""


def has_digest(path: Path, sha256: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def download(url: str, path: Path, size: int, sha256: str) -> None:
    """Continue the download into `path`. A file with the wrong digest is deleted."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    had_a_part = path.stat().st_size > 0
    progress = Progress(f"Downloading {path.name} ({size / 1e6:.0f} MB)")
    with httpx.Client(timeout=TIMEOUT, follow_redirects=True, verify=_authorities()) as client:
        with_retries(
            url, lambda: _append(client, url, path, size, progress), lambda: path.stat().st_size
        )
    if has_digest(path, sha256):
        return
    path.unlink()
    if not had_a_part:
        raise WrongDigest(f"{path.name} does not have its published SHA-256 and was discarded")
    # The part that an earlier run left may have been damaged, as by a power cut.
    download(url, path, size, sha256)


def with_retries(url: str, attempt: Callable[[], T], received: Callable[[], int] = int) -> T:
    """Repeat `attempt` while the server at `url` breaks off or fails.

    `received` counts the bytes so far. A server that was never reached is not waited for.
    """
    pauses, furthest, was_reached = iter(PAUSES), received(), False
    while True:
        try:
            return attempt()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            was_reached = was_reached or not isinstance(error, _NO_CONNECTION)
            if not was_reached:
                raise Unreachable(str(_explained(url, error))) from error
            if received() > furthest:
                pauses, furthest = iter(PAUSES), received()
            pause = next(pauses, None)
            if pause is None or _is_refusal(error):
                raise _explained(url, error) from error
            logger.warning("%s; trying again in %g s", _explained(url, error), pause)
            time.sleep(pause)


def host_of(url: str) -> str:
    return url.rpartition("://")[2].partition("/")[0].rpartition("@")[2]


def _authorities() -> ssl.SSLContext:
    """httpx's own, and the system's, where a company puts the one of its proxy."""
    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context


def _append(client: httpx.Client, url: str, path: Path, size: int, progress: Progress) -> None:
    with path.open("ab") as file:
        if file.tell() >= size:
            return
        headers = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
        with client.stream("GET", url, headers=headers) as response:
            response.raise_for_status()
            if response.status_code != httpx.codes.PARTIAL_CONTENT:
                file.truncate(file.seek(0))
            for block in response.iter_bytes():
                file.write(block)
                if file.tell() > size:
                    break
                if size >= PROGRESS_FROM_BYTES:
                    progress.show(100 * file.tell() // size)
        # An answer with no Content-Length ends in the same way whether or not it was cut.
        if file.tell() < size:
            raise httpx.ReadError(f"{file.tell()} of {size} bytes arrived")


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, httpx.HTTPStatusError) and not error.response.is_server_error


def _explained(url: str, error: Exception) -> BackendError:
    host = host_of(url)
    if not isinstance(error, httpx.HTTPStatusError):
        what = "cannot be reached" if isinstance(error, _NO_CONNECTION) else "broke off"
        return NetworkFault(f"{host} {what} ({str(error) or type(error).__name__})")
    status, headers = error.response.status_code, error.response.headers
    if status == httpx.codes.NOT_FOUND:
        return BackendError(f"{host} does not have that build")
    if status == httpx.codes.TOO_MANY_REQUESTS or headers.get("x-ratelimit-remaining") == "0":
        return NetworkFault(f"{host} has had too many requests from this address")
    return NetworkFault(f"{host} answered with status {status}")
