"""Sets up the prompt cache of a worker that has just started."""

import logging
from collections.abc import Mapping
from functools import partial

from backends.programs.command import own_command
from backends.threads import in_background
from backends.workers.prompts import shape
from backends.workers.prompts.cache import PromptCache
from backends.workers.prompts.disk import DiskStore
from backends.workers.prompts.memory import MemoryStore, memory_for_states
from backends.workers.prompts.slots import Slots
from backends.workers.prompts.store import StateStore
from backends.workers.prompts.turn import Model
from backends.workers.worker import Worker

logger = logging.getLogger(__name__)


def ways_out_with_a_projector() -> str:
    # `no-mmproj` only stops a repository's projector from being fetched.
    return (
        f"Use a newer build, such as `{own_command()} install --build latest` gets. "
        "Or, if you send no images, remove any `mmproj` and set `no-mmproj = true`."
    )


async def open_prompt_cache(
    worker: Worker, disk: DiskStore | None, binary: str, options: Mapping[str, str]
) -> PromptCache:
    """With a `disk`, the worker has no cache of its own, and the gateway owns its slots."""
    props, metadata = worker.props, worker.info.metadata
    build, is_server = props.raw.get("build_info"), worker.spec.engine != "python"
    model = Model(
        Slots(worker.connection),
        props.context_size,
        needs_checkpoints=is_server and shape.needs_checkpoints(metadata, options),
        aborts_on_a_held_prompt=is_server and shape.aborts_on_a_held_prompt(build, metadata),
        can_prime=is_server,
    )
    store = None
    if disk:
        # The worker itself fetches some models, and their options name no file.
        loaded = {"model": props.raw.get("model_path", ""), **options}
        key = await in_background(lambda: shape.state_key(binary, build, loaded, metadata))
        memory = MemoryStore(memory_for_states(options))
        bytes_for = partial(shape.state_size, metadata, options)
        store = StateStore(model.slots, disk, memory, key, bytes_for)
        if any(props.raw.get("modalities", {}).values()) and await store.is_refused():
            store = None
            logger.warning(
                "%s keeps only the prompt caches that are in its slots, since this build of "
                "llama.cpp cannot save them with a projector loaded. %s",
                worker.spec.id,
                ways_out_with_a_projector(),
            )
    is_ours = disk is not None or not is_server
    return PromptCache(model, props.slots, worker.shared_tokens, store, is_ours=is_ours)
