"""The long-lived parts of a running gateway."""

from backends.attached import AttachedWorker
from backends.spec import WorkerSpec
from backends.started import StartedWorker
from backends.worker import Worker
from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.trace import Trace
from gateway.observe.metrics import Metrics
from gateway.presets.catalog import Catalog
from gateway.presets.model import Preset
from gateway.routing.pool import Pool
from gateway.sandbox import Sandbox
from gateway.settings import Settings


class Gateway:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self.settings = settings
        self.catalog = catalog
        self.metrics = Metrics()
        self.sandbox = Sandbox()
        self.pool = Pool(self._new_worker, settings.models_max)

    def _new_worker(self, spec: WorkerSpec) -> Worker:
        return AttachedWorker(spec, spec.urls[0]) if spec.urls else StartedWorker(spec, self.settings.llama_server)

    async def close(self) -> None:
        await self.pool.close()
        await self.sandbox.close()

    def resolve(self, name: str, trace: Trace) -> Preset:
        """The preset that a client means, ready to serve."""
        presets = self.catalog.presets
        if not name and len(presets) != 1:
            raise bad_request("Name a model in `model`. GET /v1/models lists them.", "model")
        preset = self.catalog.find(name) if name else next(iter(presets.values()))
        if preset is None:
            near = self.catalog.near(name[:200])
            hint = f"Did you mean {', '.join(near)}?" if near else f"Models include {', '.join(list(presets)[:10])}."
            raise GatewayError(404, f"There is no model {name[:200]!r}. {hint}", code="model_not_found", param="model")
        trace.model = preset.name
        if preset.disabled:
            raise GatewayError(503, f"Model {preset.name!r} is disabled: {preset.disabled}", code="model_disabled")
        return preset
