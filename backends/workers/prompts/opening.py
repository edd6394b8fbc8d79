"""Sets up the prompt cache of a worker that has just started."""

import logging
from collections.abc import Mapping

from backends.programs.command import own_command
from backends.threads import in_background
from backends.workers.prompts import shape
from backends.workers.prompts.ends import ExactEnds
from backends.workers.prompts.keeper import PromptCache
from backends.workers.prompts.parking import Parking
from backends.workers.prompts.slots import Slots
from backends.workers.prompts.store import StateStore
from backends.workers.worker import Worker

logger = logging.getLogger(__name__)


def ways_out_with_a_projector() -> str:
    # `no-mmproj` only stops a repository's projector from being fetched.
    return (
        f"Use a newer build, such as `{own_command()} install --build latest` gets. "
        "Or, if you send no images, remove any `mmproj` and set `no-mmproj = true`."
    )


async def open_prompt_cache(
    worker: Worker, store: StateStore | None, binary: str, options: Mapping[str, str]
) -> PromptCache:
    """Nothing is restored yet: a state is, when its conversation's next turn arrives."""
    metadata = worker.info.metadata
    is_dense = not shape.needs_checkpoints(metadata, options)
    slides = not is_dense and not shape.is_recurrent(metadata)
    slots = Slots(worker.connection, slides)
    build = worker.props.raw.get("build_info")
    parking = None
    if store:
        # The worker itself fetches some models, and their options name no file.
        loaded = {"model": worker.props.raw.get("model_path", ""), **options}
        key = await in_background(lambda: shape.state_key(binary, build, loaded, metadata))
        whole_files = shape.has_whole_files(build, metadata, options)
        parking = Parking(slots, store, key, whole_files, is_dense)
        has_projector = any(worker.props.raw.get("modalities", {}).values())
        if has_projector and await parking.is_refused():
            parking = None
            logger.warning(
                "%s loses its prompt caches when it is unloaded, since this build of llama.cpp "
                "cannot save them with a projector loaded. %s",
                worker.spec.id,
                ways_out_with_a_projector(),
            )
    props, is_attached = worker.props, bool(worker.spec.urls)
    cache = PromptCache(
        slots, parking, metadata, options, props.context_size, props.slots, is_attached
    )
    cache.was_refused = bool(store) and not parking
    if shape.may_abort_at_an_exact_end(build, metadata):
        cache.exact_ends = ExactEnds(worker.connection, slots)
    return cache
