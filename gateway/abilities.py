"""How much a model can take, and of what: from its worker, or else from its files' headers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from backends.cache import Cache
from backends.errors import BackendError
from backends.gguf.info import read_summary
from backends.gguf.purpose import with_model_defaults
from backends.hub.fetch import cached_files
from backends.spec import WorkerSpec
from gateway.routing.deployment import Deployment

# From llama-server's names in /props to those in its list of models.
# Newer builds also report video, which the gateway's chats do not take.
MODALITIES = {"vision": "image", "audio": "audio"}
LENGTHENING = frozenset({"override-kv", "rope-scale", "rope-scaling", "rope-freq-scale"})


@dataclass(frozen=True)
class Abilities:
    context: int | None
    """Tokens in one slot."""
    inputs: list[str]


def abilities_of(spec: WorkerSpec, deployment: Deployment, cache: Cache) -> Abilities:
    """It loads and downloads nothing, but it blocks."""
    try:
        options = cached_files(cache, spec.options)
    except BackendError:
        options = dict(spec.options)
    senses = _senses_of_worker(deployment) or _senses_of_projector(options)
    return Abilities(
        context=deployment.context_size or _expected_context(spec, options),
        inputs=["text", *(name for sense, name in MODALITIES.items() if senses.get(sense))],
    )


def _expected_context(spec: WorkerSpec, options: dict[str, str]) -> int | None:
    header = _header(options.get("model"))
    trained = header.get(f"{header.get('general.architecture')}.context_length")
    if not isinstance(trained, int) or trained <= 0:
        return spec.context_size or spec.max_context or None
    options = with_model_defaults(options, spec.max_context)
    if options.get("ctx-size", "0") == "0":
        options["ctx-size"] = str(trained)
    size = replace(spec, options=options).context_size
    # llama-server gives no slot more than the model was trained for.
    return min(size, trained) if size and LENGTHENING.isdisjoint(options) else size


def _senses_of_worker(deployment: Deployment) -> Mapping[str, Any]:
    for replica in deployment.replicas:
        if replica.worker and replica.ready:
            return replica.worker.props.raw.get("modalities") or {}
    return {}


def _senses_of_projector(options: Mapping[str, str]) -> Mapping[str, Any]:
    if header := _header(options.get("mmproj")):
        return {sense: header.get(f"clip.has_{sense}_encoder") for sense in MODALITIES}
    # Nearly every projector is for images, so one that is not here yet is taken to be.
    return {"vision": options.get("mmproj") or options.get("mmproj-url")}


def _header(path: str | None) -> Mapping[str, Any]:
    try:
        return read_summary(path).metadata if path else {}
    except BackendError:
        return {}
