"""The catalog that the settings point at."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from backends.hub.fetch import cached_files
from backends.programs.binaries import find_binary, present_binary
from backends.stores.every import discover
from backends.stores.folder import of_file
from backends.stores.found import Findings, Found
from gateway.presets.catalog import Catalog, reference_of
from gateway.presets.load import load_catalog
from gateway.presets.starter import beside_starter, is_starters, starter_preset
from gateway.settings import Settings


def names_no_models(settings: Settings) -> bool:
    return not (settings.models_preset or settings.models_dir or settings.model or settings.hf_repo)


def discovers(settings: Settings) -> bool:
    return names_no_models(settings) if settings.discover is None else settings.discover


def configured_catalog(
    settings: Settings, worker_args: Sequence[str] = (), offered: Collection[str] = ()
) -> Catalog:
    """`offered` are repositories pulled while the gateway ran, which no store names."""
    findings = discover(settings.cache) if discovers(settings) else Findings()
    has_own = any(not (found.fault or is_starters(found)) for found in findings.models)
    named, wanted = _named_models(settings), map(_on_the_hub, offered)
    pulled = [each for each in wanted if "model" in cached_files(settings.cache, each.keys)]
    models = [*named, *findings.models, *pulled]
    path, giving_way = settings.models_preset, set[str]()
    if names_no_models(settings):
        path = starter_preset()
        models, giving_way = beside_starter(settings.cache, models)
    catalog = load_catalog(
        path,
        left_out=giving_way,
        models_dir=settings.models_dir,
        worker_args=worker_args,
        backend=settings.backend,
        binary=find_binary(settings.cache, settings.llama_server),
        findings=Findings(models, findings.skipped),
        binary_for=lambda spec: present_binary(settings.cache, spec, settings.llama_server),
    )
    return _without_startup_loads(catalog) if has_own and names_no_models(settings) else catalog


def _named_models(settings: Settings) -> list[Found]:
    """Those of `-m` and `-hf`, which load at once as they do in llama-server."""
    named = [of_file(settings.model.expanduser().absolute())] if settings.model else []
    named += [_on_the_hub(settings.hf_repo)] if settings.hf_repo else []
    return [replace(found, keys={**found.keys, "load-on-startup": "true"}) for found in named]


def _on_the_hub(name: str) -> Found:
    reference = reference_of(name)
    return Found(reference, "huggingface", {"hf-repo": reference}, (reference.partition(":")[0],))


def _without_startup_loads(catalog: Catalog) -> Catalog:
    workers = {id: replace(spec, load_on_startup=False) for id, spec in catalog.workers.items()}
    presets = {
        name: replace(preset, worker=workers[preset.worker.id])
        for name, preset in catalog.presets.items()
    }
    return replace(catalog, presets=presets, workers=workers)
