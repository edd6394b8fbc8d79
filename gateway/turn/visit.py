"""Notes down a chat's turn at a worker, for the account of cache misses."""

from weakref import WeakKeyDictionary

from backends.workers.prompts.prompt import Mark, Prompt
from backends.workers.worker import Worker
from gateway.chat.footprint import Footprint, Keeping, Visit

# A visit outlasts its worker, and must not keep it in memory.
_keepings: WeakKeyDictionary[Worker, Keeping] = WeakKeyDictionary()


def visit_to(worker: Worker, footprint: Footprint, prompt: Prompt | None) -> Visit:
    if worker not in _keepings:
        _keepings[worker] = _keeping(worker)
    visit = Visit(worker.spec.id, footprint, _keepings[worker])
    if prompt:
        visit.head = prompt.mark(prompt.partings[0] if prompt.partings else 0)
        visit.stable = prompt.mark(prompt.stable)
        visit.opening_size = len(prompt.text) - prompt.stable
        visit.begins_with = lambda beginning: prompt.has(Mark(*beginning))
    return visit


def _keeping(worker: Worker) -> Keeping:
    if not (cache := worker.prompts):
        return Keeping(object(), cannot_save="this engine cannot save a state")
    cannot_save = ""
    if cache.was_refused:
        cannot_save = "this build of llama.cpp cannot save a state while a projector is loaded"
    elif worker.spec.is_external or "slot-save-path" in worker.spec.options:
        cannot_save = "no state is saved for a preset with `url`, `cmd` or `slot-save-path`"
    return Keeping(object(), cache.state_key, cannot_save, cache.needs_checkpoints)
