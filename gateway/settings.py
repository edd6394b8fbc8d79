"""Settings of the gateway itself. Each is a LLAMA_GATEWAY_* variable, and most are flags too."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import platformdirs
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from backends.cache import RELEASES_URL, Cache

ENV_PREFIX = "LLAMA_GATEWAY_"
WITHOUT_FLAG = ("cache_dir", "state_dir", "releases_url", "llama_api_key")


def _split_commas(value: Any) -> Any:
    values = [value] if isinstance(value, str) else value
    return [part.strip() for text in values for part in str(text).split(",") if part.strip()]


def _path_in(variable: str) -> Path | None:
    return Path(os.environ[variable]) if os.environ.get(variable) else None


def state_folder(chosen: Path | None = None) -> Path:
    """A command that is given a gateway's URL needs this folder, and no other setting."""
    folder = chosen or _path_in(f"{ENV_PREFIX}STATE_DIR")
    return (folder or platformdirs.user_state_path("llama-gateway")).expanduser().absolute()


def _path_prefix(value: str) -> str:
    segments = [segment for segment in value.split("/") if segment]
    if not all(re.fullmatch(r"[A-Za-z0-9_.~-]+", part) and part.strip(".") for part in segments):
        raise ValueError("give a path such as /llm, made of letters, digits and - _ . ~")
    return "".join(f"/{segment}" for segment in segments)


def _search_address(value: SecretStr) -> SecretStr:
    """It is a secret because it may hold a password."""
    url = urlsplit(value.get_secret_value())
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("give an address such as http://127.0.0.1:8888")
    return value


CommaList = BeforeValidator(_split_commas)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, hide_input_in_errors=True
    )

    host: str = Field("127.0.0.1", description="Address to listen on.")
    port: int = Field(8080, ge=0, le=65535, description="Port to listen on.")
    api_prefix: Annotated[str, AfterValidator(_path_prefix)] = Field(
        "", description="Path under which every route is served, such as /llm."
    )
    ssl_cert_file: Path | None = Field(
        None, description="PEM file of the certificate and its chain, to serve HTTPS."
    )
    ssl_key_file: Path | None = Field(None, description="PEM file of the certificate's key.")
    published_host: str = Field(
        "", description="Where a container's port is published, for the warning about keys."
    )
    models_preset: Path | None = Field(None, description="INI or YAML preset file.")
    models_dir: Path | None = Field(
        None, description="Folder of GGUF files, each served under its file name."
    )
    model: Path | None = Field(None, description="One GGUF file to serve.")
    hf_repo: str | None = Field(None, description="One USER/REPO[:QUANT] to fetch and serve.")
    discover: bool | None = Field(
        None, description="Serve the models in other programs' stores. On if no model is named."
    )
    models_max: int = Field(4, ge=0, description="Most workers loaded at once. 0 is no limit.")
    llama_server: str | None = Field(
        None, description="The llama-server to run when a preset has no `binary`."
    )
    backend: Literal["auto", "cuda", "rocm", "vulkan", "cpu"] = Field(
        "auto", description="Where a model runs if it has no `backend`, `device` or `binary`."
    )
    api_key: Annotated[list[SecretStr], NoDecode, CommaList] = Field(
        [], description="Keys that clients must send."
    )
    llama_api_key: Annotated[list[SecretStr], NoDecode, CommaList] = Field(
        [], validation_alias="LLAMA_API_KEY", description="More keys, as llama-server reads them."
    )
    api_key_file: Path | None = Field(
        default_factory=lambda: _path_in("LLAMA_ARG_API_KEY_FILE"),
        description="File with one more key on each line, as llama-server reads it.",
    )
    admin_key: Annotated[list[SecretStr], NoDecode, CommaList] = Field(
        [], description="Keys that may also administer."
    )
    keys_file: Path | None = Field(
        None, description="YAML file of keys with their models and limits."
    )
    allowed_hosts: Annotated[list[str], NoDecode, CommaList] = Field(
        [], description="More names for the Host header."
    )
    cors_origins: Annotated[list[str], NoDecode, CommaList] = Field(
        [], description="Web origins that may call."
    )
    max_body_mib: int = Field(64, ge=1, description="Largest request body, in MiB.")
    slow_client_seconds: float = Field(
        30, gt=0, description="How long a client may stop reading or sending."
    )
    stored_responses_mib: int = Field(
        256, ge=1, description="Room for stored responses, in memory or in Redis."
    )
    searxng_url: Annotated[SecretStr, AfterValidator(_search_address)] | None = Field(
        None, description="The SearXNG that answers the web search tool of Messages and Responses."
    )
    redis_url: SecretStr | None = Field(
        None, description="Redis through which gateways share models and limits."
    )
    advertise_url: str | None = Field(
        None, description="The address at which other gateways reach this one."
    )
    cluster_key: SecretStr | None = Field(
        None, description="The secret with which gateways know each other."
    )
    memory_limit_mib: int = Field(
        0, ge=0, description="Host memory that workers may use. 0 is all that is free."
    )
    queue_max: int = Field(1024, ge=1, description="Most requests that may wait for one worker.")
    patience_seconds: float = Field(
        15, ge=0, description="How long a request lets others keep a busy model loaded."
    )
    slot_cache_mib: int = Field(
        16384, ge=0, description="Disk for prompt caches kept across a swap. 0 keeps none."
    )
    slot_cache_days: float = Field(
        7, ge=0, description="How long an unused prompt cache stays on disk. 0 is no limit."
    )
    slot_save_seconds: float = Field(
        10, gt=0, description="How long saving prompt caches may hold up a swap or a shutdown."
    )
    hang_seconds: float = Field(
        15, gt=0, description="How long a worker may leave a health probe unanswered."
    )
    stall_seconds: float = Field(
        1800, gt=0, description="How long a worker may be silent during a request."
    )
    drain_seconds: int = Field(
        30, ge=0, description="How long running answers may go on after SIGTERM."
    )
    keep_alive_seconds: float = Field(
        10, gt=0, description="Silence after which a stream gets a keep-alive."
    )
    capture: bool = Field(
        False, description="Keep the text of recent requests in memory, for the console."
    )
    history_days: float = Field(
        30, ge=0, description="How long requests' records stay on disk. 0 keeps none."
    )
    history_mib: int = Field(64, ge=1, description="Disk for requests' records, in MiB.")
    verbose: bool = Field(False, description="Also log the workers' output.")
    cache_dir: Path | None = Field(
        None, description="Folder for installs and converted models. By default, the user's cache."
    )
    state_dir: Path | None = Field(
        None,
        description="Folder for the admin token and requests' records. By default, the user's own.",
    )
    releases_url: str = Field(RELEASES_URL, description="Where llama.cpp's releases are listed.")

    @property
    def scheme(self) -> str:
        return "https" if self.ssl_cert_file else "http"

    def url_at(self, host: str) -> str:
        """This gateway's base URL, for a client that reaches it at `host`."""
        name = f"[{host}]" if ":" in host else host
        return f"{self.scheme}://{name}:{self.port}{self.api_prefix}"

    @property
    def cache(self) -> Cache:
        folder = self.cache_dir or platformdirs.user_cache_path("llama-gateway")
        return Cache(folder.expanduser().absolute(), self.releases_url)
