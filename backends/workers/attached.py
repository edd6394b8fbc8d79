"""A server that someone else runs."""

import asyncio
from collections.abc import Callable
from urllib.parse import urlsplit

from backends.errors import BackendError, WorkerStalled
from backends.gguf.info import ModelInfo
from backends.spec import WorkerSpec
from backends.workers.connection import CONNECT_SECONDS, Connection
from backends.workers.files import ModelFiles
from backends.workers.foreign import ForeignConnection
from backends.workers.identify import Server, StillLoading, identify
from backends.workers.model_info import info_of_attached, with_preset_template, with_workers_bos
from backends.workers.prompts.cache import PromptCache
from backends.workers.prompts.opening import open_prompt_cache
from backends.workers.worker import Props

FOREIGN_SLOTS = 16
"""Requests at once, without `parallel`. Such a server does not say how many it takes."""
NOTHING_KNOWN = ModelInfo({}, "", "", "", "", False, {}, {}, {}, 0)


async def find_server(spec: WorkerSpec, url: str) -> Server:
    """Raises StillLoading while it is not ready."""
    connection = Connection(url, spec.api_key, CONNECT_SECONDS)
    try:
        async with asyncio.timeout(2 * CONNECT_SECONDS):
            return await identify(connection, url, spec)
    except TimeoutError:
        raise WorkerStalled("it does not answer") from None
    finally:
        await connection.close()


class AttachedWorker:
    """Owns the connection to a server, and nothing of the server itself."""

    props: Props
    info: ModelInfo
    prompts: PromptCache | None = None
    can_chat = True
    is_foreign = False
    shared_tokens = 0

    def __init__(
        self,
        spec: WorkerSpec,
        url: str,
        stall_seconds: float,
        on_loading: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_loading` is called whenever the server answers that it is still loading."""
        self._on_loading = on_loading
        self.spec = spec
        self.options = spec.options
        self.files = ModelFiles()
        self.connection = Connection(url, spec.api_key, stall_seconds)
        self._url = url
        self._stall_seconds = stall_seconds

    @property
    def pid(self) -> int | None:
        return None

    @property
    def log(self) -> list[str]:
        return []

    async def start(self) -> None:
        try:
            await self._attach(await self._server_once_ready())
        except BackendError as error:
            address = urlsplit(self._url).netloc.rpartition("@")[2]
            raise BackendError(
                f"cannot attach to {address}: {error}. Check that a server runs there, "
                "and the preset's `url`, `api-key` and `remote-model`."
            ) from error

    async def _server_once_ready(self) -> Server:
        while True:
            try:
                return await find_server(self.spec, self._url)
            except StillLoading:
                self._on_loading()
                await asyncio.sleep(0.25)

    async def _attach(self, server: Server) -> None:
        await self.connection.close()
        reached_by = (self._url, self.spec.api_key, self._stall_seconds)
        self.is_foreign = server.is_foreign
        if server.is_foreign:
            self.connection = ForeignConnection(*reached_by, server)
            self.props, self.info = _assumed_props(server, self.spec), NOTHING_KNOWN
            return
        self.connection = Connection(*reached_by, server.model)
        self.props = await Props.ask(self.connection)  # A router loads the model for this.
        self.shared_tokens = self.props.shared_tokens(self.options)
        path = self.options.get("model")
        if not path and urlsplit(self._url).hostname in ("127.0.0.1", "::1", "localhost"):
            path = self.props.raw.get("model_path")
        info = await info_of_attached(self.connection, self.props.raw, path)
        info = await with_workers_bos(info, self.connection, self.props.raw)
        self.info = with_preset_template(info, self.options)
        # It keeps running, and so keeps its states. They only need checkpoints.
        self.prompts = await open_prompt_cache(self, None, "", self.options)

    async def lost(self) -> str:
        never: asyncio.Future[str] = asyncio.Future()
        return await never

    async def crashed(self) -> bool:
        return False  # From here, a crash looks like a broken network.

    async def stop(self, force: bool = False) -> None:
        if self.prompts:
            await self.prompts.close()
        await self.connection.close()


def _assumed_props(server: Server, spec: WorkerSpec) -> Props:
    """Media is sent on, and the server refuses what its model cannot take."""
    slots = spec.options.get("parallel", "")
    context = server.context_size or spec.options.get("ctx-size")
    return Props(
        {
            "default_generation_settings": {"n_ctx": context},
            "total_slots": int(slots) if slots.isdecimal() else FOREIGN_SLOTS,
            "modalities": {"vision": True, "audio": True},
        }
    )
