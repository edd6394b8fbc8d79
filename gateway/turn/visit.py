"""Notes down a chat's turn at a worker, for the account of cache misses."""

from backends.workers.prompts.cache import PromptCache
from backends.workers.prompts.prompt import Mark, Prompt
from backends.workers.worker import Worker
from gateway.observe.misses.footprint import Footprint
from gateway.observe.misses.visit import Keeping, Visit


def visit_to(worker: Worker, cache: PromptCache, footprint: Footprint, prompt: Prompt) -> Visit:
    visit = Visit(worker.spec.id, footprint, _keeping(worker, cache))
    if prompt.for_worker:
        visit.head = prompt.mark(prompt.boundaries[0] if prompt.boundaries else 0)
        visit.stable = prompt.mark(prompt.stable)
        visit.opening_size = len(prompt.text) - prompt.stable
        visit.begins_with = lambda beginning: prompt.has(Mark(*beginning))
    return visit


def _keeping(worker: Worker, cache: PromptCache) -> Keeping:
    key, cannot_save = "", ""
    if cache.parking:
        key = cache.parking.key if cache.parking.disk.max_bytes else ""
    elif worker.spec.engine == "python":
        cannot_save = "this engine cannot save a state"
    elif cache.is_ours:
        cannot_save = "this build of llama.cpp cannot save a state while a projector is loaded"
    elif worker.spec.is_external or "slot-save-path" in worker.spec.options:
        cannot_save = "no state is saved for a preset with `url`, `cmd` or `slot-save-path`"
    return Keeping(cache.life, key, cannot_save, cache.model.needs_checkpoints)
