"""Notes down a chat's turn at a worker, for the account of cache misses."""

from backends.workers.prompts.cache import PromptCache
from backends.workers.prompts.prompt import Mark, SlotPrompt
from backends.workers.prompts.turn import SlotTurn
from backends.workers.worker import Worker
from gateway.observe.misses.causes import OWN_CACHE
from gateway.observe.misses.footprint import Footprint, reply_checksum
from gateway.observe.misses.visit import CacheSetup, Visit
from gateway.observe.trace import Trace
from gateway.turn.choice import Choice


def visit_to(
    request_id: str, worker: Worker, footprint: Footprint, prompt: SlotPrompt
) -> Visit | None:
    """None for a server whose cache we cannot see."""
    if not worker.prompts:
        return None
    visit = Visit(request_id, worker.spec.id, footprint, _cache_setup(worker, worker.prompts))
    if prompt.for_worker:
        visit.head = prompt.mark(prompt.boundaries[0] if prompt.boundaries else 0)
        visit.stable = prompt.mark(prompt.stable)
        visit.opening_size = len(prompt.text) - prompt.stable
        visit.begins_with = lambda beginning: prompt.has(Mark(*beginning))
    return visit


def note_reply(trace: Trace, choice: Choice, slot: SlotTurn) -> None:
    """Only the first choice counts, since the others reuse its prompt."""
    visit, reply, running = trace.visit, choice.reply, trace.output.running
    if not visit or not reply or (running and running.repeats_prompt):
        return
    visit.reply = reply_checksum(reply.text, (call.name for call in reply.calls))
    if slot.restore_failed:
        visit.obstacle = "its saved state was damaged, or took too long to restore"
    elif not slot.prompt.may_reuse:
        visit.obstacle = OWN_CACHE


def _cache_setup(worker: Worker, cache: PromptCache) -> CacheSetup:
    key, cannot_save = "", ""
    if cache.store:
        key = cache.store.key if cache.store.disk.max_bytes else ""
    elif worker.spec.engine == "python":
        cannot_save = "this engine cannot save a state"
    elif cache.is_ours:
        cannot_save = "this build of llama.cpp cannot save a state while a projector is loaded"
    elif worker.spec.is_external or "slot-save-path" in worker.spec.options:
        cannot_save = "no state is saved for a preset with `url`, `cmd` or `slot-save-path`"
    return CacheSetup(cache.run, key, cannot_save, cache.model.needs_checkpoints)
