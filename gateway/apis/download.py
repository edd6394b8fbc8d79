"""A download that a request asked for, and that ends if its client leaves."""

import asyncio
from collections.abc import AsyncGenerator, Mapping

from backends.cache import Cache
from backends.hub.fetch import fetch_files
from backends.job import OWNER, Job, running_jobs
from backends.threads import in_background

PROGRESS_SECONDS = 0.1


class Download:
    def __init__(self, cache: Cache, options: Mapping[str, str], request_id: str) -> None:
        self._cache = cache
        self._options = options
        self._owner = request_id
        self.files: dict[str, str] = {}
        """The options with local files, once `run` has ended."""

    async def run(self) -> AsyncGenerator[Job, None]:
        """Yields the running job again and again, for its progress. Raises BackendError."""
        OWNER.set(self._owner)
        fetching = asyncio.create_task(
            in_background(lambda: fetch_files(self._cache, self._options))
        )
        try:
            while not (await asyncio.wait([fetching], timeout=PROGRESS_SECONDS))[0]:
                for job in self._jobs():
                    yield job
            self.files = fetching.result()
        finally:
            fetching.cancel()
            for job in self._jobs():
                job.cancel()

    def _jobs(self) -> list[Job]:
        return [job for job in running_jobs() if job.owner == self._owner]
