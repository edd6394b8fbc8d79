"""What each model is, from its file's header. Everything here blocks."""

import os
from contextlib import suppress
from typing import TypedDict

from backends.errors import BackendError
from backends.gguf.info import read_summary
from backends.gguf.purpose import purpose_of, quantisation_of
from backends.gguf.whole import gguf_paths, require_whole
from backends.hardware.devices import list_devices
from backends.hardware.memory import host_memory
from backends.hub.fetch import cached_files
from backends.placement.estimate import PROCESS, estimate
from backends.placement.plan import expected_options
from backends.programs.binaries import find_binary
from gateway.families.table import FORWARD
from gateway.presets.catalog import Catalog
from gateway.presets.dialect import dialect_in
from gateway.presets.model import Preset
from gateway.settings import Settings


class Item(TypedDict):
    name: str
    source: str
    path: str | None
    size: int | None
    quantisation: str | None
    family: str | None
    """Its dialect if it has one, and else its architecture."""
    purpose: str | None
    context: int | None
    fits: bool | None
    """By the estimate, in this machine's memory and its GPUs' together."""
    state: str
    reason: str | None


def inventory(settings: Settings, catalog: Catalog) -> list[Item]:
    memory = _all_memory(settings)
    return [_item(preset, settings, memory) for preset in catalog.presets.values()]


def _all_memory(settings: Settings) -> int:
    total = host_memory(settings.memory_limit_mib << 20 or None).total
    with suppress(BackendError):
        if binary := find_binary(settings.cache, settings.llama_server):
            cards = (device for device in list_devices(binary, {}) if not device.integrated)
            total += sum({card.pool: card.memory.total for card in cards}.values())
    return total


def _item(preset: Preset, settings: Settings, memory: int) -> Item:
    spec = preset.worker
    options = cached_files(settings.cache, spec.options)
    path = options.get("model")
    item: Item = {
        "name": preset.name,
        "source": "attached" if spec.urls else "command" if spec.command else preset.source,
        "path": path,
        "size": None,
        "quantisation": quantisation_of(os.path.basename(path or options.get("hf-repo", "")), {}),
        "family": None,
        "purpose": None,
        "context": spec.context_size,
        "fits": None,
        "state": "unloaded" if path or spec.is_external else "not downloaded",
        "reason": preset.disabled,
    }
    if path and not spec.is_external:
        try:
            limit = settings.memory_limit_mib << 20
            options = expected_options(settings.cache, spec, options, settings.llama_server, limit)
            _add_header(item, preset, options, memory)
        except (BackendError, OSError, ValueError) as error:
            item["reason"] = item["reason"] or str(error)
    if item["reason"]:
        item["state"] = "disabled"
    return item


def _add_header(item: Item, preset: Preset, options: dict[str, str], memory: int) -> None:
    info, size = read_summary(options["model"]), estimate(options)
    dialect = dialect_in(preset, options)
    item["size"] = info.size
    item["quantisation"] = item["quantisation"] or quantisation_of("", info.metadata)
    item["family"] = info.metadata.get("general.architecture") if dialect == FORWARD else dialect
    item["purpose"] = purpose_of(options["model"])
    item["context"] = item["context"] or size.context
    item["fits"] = PROCESS + size.total <= memory
    for file in gguf_paths(options):
        require_whole(file, wait=False)
    if "tokenizer.ggml.model" not in info.metadata:
        raise BackendError("it has no vocabulary, so it is no language model")
