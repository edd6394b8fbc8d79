"""A llama-server that someone else runs."""

import asyncio
from urllib.parse import urlsplit

from backends.errors import BackendError, WorkerRefused
from backends.gguf.info import ModelInfo
from backends.spec import WorkerSpec
from backends.workers.connection import CONNECT_SECONDS, Connection
from backends.workers.files import ModelFiles
from backends.workers.model_info import info_of_attached, with_preset_template, with_workers_bos
from backends.workers.prompts.keeper import PromptCache
from backends.workers.prompts.opening import open_prompt_cache
from backends.workers.worker import Props


class AttachedWorker:
    """Owns the connection to a server, and nothing of the server itself."""

    props: Props
    info: ModelInfo
    prompts: PromptCache | None = None
    can_chat = True
    pid = None
    shared_tokens = 0

    def __init__(self, spec: WorkerSpec, url: str, stall_seconds: float) -> None:
        self.spec = spec
        self.options = spec.options
        self.log: list[str] = []
        self.files = ModelFiles({})
        self.connection = Connection(url, spec.api_key, stall_seconds)
        self._address = urlsplit(url).netloc.rpartition("@")[2]
        self._is_local = urlsplit(url).hostname in ("127.0.0.1", "::1", "localhost")

    async def start(self) -> None:
        try:
            self.props = await self._props_once_loaded()
            self.shared_tokens = self.props.shared_tokens(self.spec.options)
            path = self.spec.options.get("model")
            if not path and self._is_local:
                path = self.props.raw.get("model_path")
            info = await info_of_attached(self.connection, self.props.raw, path)
            info = await with_workers_bos(info, self.connection, self.props.raw)
            self.info = with_preset_template(info, self.spec.options)
            # It keeps running, and so keeps its states. They only need checkpoints.
            self.prompts = await open_prompt_cache(self, None, "", self.spec.options)
        except (BackendError, TimeoutError) as error:
            raise BackendError(
                f"cannot attach to {self._address}: {str(error) or 'it does not answer'}. "
                "Check that llama-server runs there, and the preset's `url` and `api-key`."
            ) from error

    async def _props_once_loaded(self) -> Props:
        while True:
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    return await Props.ask(self.connection)
            except WorkerRefused as refusal:
                if refusal.status != 503 or "loading" not in str(refusal).lower():
                    raise
            await asyncio.sleep(0.25)

    async def lost(self) -> str:
        never: asyncio.Future[str] = asyncio.Future()
        return await never

    async def crashed(self) -> bool:
        return False  # From here, a crash looks like a broken network.

    async def stop(self, force: bool = False) -> None:
        await self.connection.close()
