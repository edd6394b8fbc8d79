"""A model's context size and kinds of input: from its worker, or else from its files' headers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from backends.errors import BackendError
from backends.gguf.info import read_summary
from backends.gguf.purpose import architecture_value
from backends.hub.fetch import cached_files
from backends.placement.plan import expected_options
from backends.spec import WorkerSpec
from gateway.routing.deployment import Deployment
from gateway.settings import Settings

# From llama-server's names in /props to those in its list of models.
# Newer builds also report video, which the gateway's chats do not take.
MODALITIES = {"vision": "image", "audio": "audio"}
CONTEXT_EXTENDERS = frozenset({"override-kv", "rope-scale", "rope-scaling", "rope-freq-scale"})
"""The options with which a context may be longer than the model was trained for."""


@dataclass(frozen=True)
class Abilities:
    context: int | None
    """Tokens in one slot."""
    inputs: list[str]


def abilities_of(spec: WorkerSpec, deployment: Deployment, settings: Settings) -> Abilities:
    """Loads and downloads nothing, but reads files, so call it off the event loop."""
    try:
        options = cached_files(settings.cache, spec.options)
    except BackendError:
        options = dict(spec.options)
    modalities = _worker_modalities(deployment) or _projector_modalities(options)
    return Abilities(
        context=deployment.context_size or expected_context(spec, options, settings),
        inputs=["text", *(name for key, name in MODALITIES.items() if modalities.get(key))],
    )


def expected_context(spec: WorkerSpec, options: dict[str, str], settings: Settings) -> int | None:
    """The tokens that one slot will have, or their floor if llama.cpp is likely to cut them."""
    trained = architecture_value(_header(options.get("model")), "context_length")
    if not isinstance(trained, int) or trained <= 0:
        return spec.context_size or max(spec.max_context, 0) or None
    limit = settings.memory_limit_mib << 20
    options = expected_options(settings.cache, spec, options, settings.llama_server, limit)
    if options.get("ctx-size", "0") == "0":
        options["ctx-size"] = str(trained)
    size = replace(spec, options=options).context_size
    # llama-server gives no slot more than the model was trained for.
    return min(size, trained) if size and CONTEXT_EXTENDERS.isdisjoint(options) else size


def _worker_modalities(deployment: Deployment) -> Mapping[str, Any]:
    for replica in deployment.replicas:
        if replica.worker and replica.ready:
            return replica.worker.props.raw.get("modalities") or {}
    return {}


def _projector_modalities(options: Mapping[str, str]) -> Mapping[str, Any]:
    if header := _header(options.get("mmproj")):
        return {key: header.get(f"clip.has_{key}_encoder") for key in MODALITIES}
    # Nearly every projector is for images, so assume that of one not yet downloaded.
    return {"vision": options.get("mmproj") or options.get("mmproj-url")}


def _header(path: str | None) -> Mapping[str, Any]:
    try:
        return read_summary(path).metadata if path else {}
    except BackendError:
        return {}
