"""The models that this gateway serves now: a name to its presets, and their status."""

import contextlib
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, Literal, NotRequired, TypedDict

from backends.programs.advice import build_notices
from backends.spec import WorkerSpec
from backends.threads import in_background
from gateway.abilities import Abilities, abilities_of
from gateway.access.caller import Caller
from gateway.access.redaction import cause_for
from gateway.chat.errors import GatewayError, bad_request
from gateway.observe.trace import Resolution
from gateway.presets.catalog import Catalog
from gateway.presets.dialect import dialect_of
from gateway.presets.model import Preset
from gateway.presets.watch import LISTING_SECONDS, PresetWatch
from gateway.routing.deployment import Deployment
from gateway.routing.policy import State
from gateway.routing.pool import Pool
from gateway.settings import Settings


class ModelStatus(TypedDict):
    value: str
    failed: NotRequired[bool]
    error: NotRequired[str]


class ModelMeta(TypedDict):
    n_ctx: NotRequired[int]


class Architecture(TypedDict):
    input_modalities: list[str]


class ListedModel(TypedDict):
    """Has what the clients of OpenAI, Anthropic, llama-server and llama-swap each look for."""

    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    aliases: Sequence[str]
    worker: str
    status: ModelStatus
    dialect: str | None
    context_length: int | None
    meta: ModelMeta
    architecture: Architecture
    name: str
    description: str
    unlisted: bool
    type: Literal["model"]
    display_name: str
    created_at: str
    lifecycle: Literal["active"]
    max_input_tokens: int | None


class Models:
    """Owns the catalog in use, and keeps the pool in step with it."""

    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        pool: Pool,
        watch: PresetWatch,
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._watch = watch
        self.catalog = catalog
        self._settings = settings
        self._pool = pool
        self._spawn = spawn
        self._last_working: dict[str, Preset] = {}
        """Each model's last preset that did load, to go back to if an edit breaks it."""
        pool.on_never_loaded = self._roll_back
        self._configure_pool()

    async def look_for(self, name: str) -> None:
        """Scan the stores again if the model is unknown or disabled, since its files may be new."""
        preset = self.catalog.find(name)
        if preset and preset.disabled:
            # With a fallback, requests keep coming, and should not each wait for a scan.
            await self._watch.look_again(LISTING_SECONDS if preset.profile.fallback else 0)
        elif name and not preset:
            await self._watch.look_again()

    def find(self, name: str, caller: Caller) -> Preset:
        """The preset that a client means."""
        presets = self.catalog.presets
        if not name and len(presets) != 1:
            raise bad_request("Name a model in `model`. GET /v1/models lists them.", "model")
        preset = self.catalog.find(name) if name else next(iter(presets.values()))
        if preset is None:
            raise self._not_found(name[:200], caller)
        if not caller.may_use(preset.name):
            raise not_allowed(preset.name)
        return preset

    def resolve(self, name: str, caller: Caller) -> tuple[list[Preset], Resolution]:
        """The preset that a client means and then its fallbacks, less those that are disabled.

        If all are disabled, the list is empty and the resolution names the first.
        """
        chain = self._with_fallbacks(self.find(name, caller))
        usable = [preset for preset in chain if not preset.disabled and caller.may_use(preset.name)]
        answering = (usable or chain)[0]
        if answering is chain[0]:
            return usable, Resolution(answering.name)
        return usable, Resolution().fallen_back_to(answering.name, disabled(chain[0]))

    def restored(self, preset: Preset) -> Preset | None:
        """The model's last working preset, if a rollback has put it in the place of `preset`."""
        working, served = self._last_working.get(preset.name), self.catalog.presets.get(preset.name)
        if not (working and served) or served.disabled:
            return None
        is_restored = served.worker.load_key == working.worker.load_key != preset.worker.load_key
        return served if is_restored else None

    def deployment(self, preset: Preset) -> Deployment:
        """The preset's state in the pool, to read. It is blank if an edit removed the preset."""
        return self._pool.find(preset.worker) or Deployment(preset.worker)

    def status(self, preset: Preset) -> ModelStatus:
        deployment = self.deployment(preset)
        status: ModelStatus = {"value": deployment.state.value}
        if deployment.state is State.UNLOADING:
            status["value"] = "unloaded"  # llama-server's router has no such state.
        if reason := preset.disabled or deployment.failure:
            status |= {"failed": True, "error": reason}
        if preset.disabled:
            status["value"] = "disabled"
        return status

    def abilities(self, preset: Preset) -> Abilities:
        """Reads file headers, so call it off the event loop."""
        return abilities_of(preset.worker, self.deployment(preset), self._settings)

    async def describe(self, presets: Iterable[Preset], caller: Caller) -> list[ListedModel]:
        """As /v1/models lists them. The first time, this reads the header of each model file."""
        listed = list(presets)
        return await in_background(lambda: [self._listing(preset, caller) for preset in listed])

    async def build_notices(self) -> list[str]:
        """A warning for each llama-server in use that is a fallback or is slow on this CPU."""
        specs = [preset.worker for preset in self.catalog.presets.values() if not preset.disabled]
        running = [each.placement.binary for each in self._pool.deployments if each.placement]
        running = list(filter(None, running))  # A `cmd` worker has no binary.
        cache, binary = self._settings.cache, self._settings.llama_server
        return await in_background(lambda: build_notices(cache, specs, binary, running))

    async def load(self, specs: Iterable[WorkerSpec]) -> None:
        """Load our own workers one at a time. Attached servers are reached in the background."""
        for spec in specs:
            if spec.urls:
                self.load_soon(spec)
            else:
                await self._load(spec)

    def load_soon(self, spec: WorkerSpec) -> None:
        self._spawn(self._load(spec))

    def apply(self, catalog: Catalog) -> None:
        """Serve an edited catalog. A loaded model whose worker has changed is loaded again."""
        old = self.catalog
        loaded = {
            name
            for name, preset in old.presets.items()
            if self.deployment(preset).state is State.LOADED
        }
        known = {preset.worker.load_key for preset in old.presets.values() if not preset.disabled}
        working = self._last_working | {
            name: preset
            for name, preset in old.presets.items()
            if not preset.disabled and self.deployment(preset).counts["load"]
        }
        self._last_working = {
            name: preset for name, preset in working.items() if name in catalog.presets
        }
        self.catalog = catalog
        self._configure_pool()
        to_load = {
            preset.worker.id: preset.worker
            for preset in catalog.presets.values()
            if preset.worker.load_key not in known and not preset.disabled
            if preset.name in loaded or preset.worker.load_on_startup
        }
        self._spawn(self._load_when_drained(list(to_load.values())))

    async def _load(self, spec: WorkerSpec) -> None:
        # The pool has logged a failure, and /v1/models shows it.
        with contextlib.suppress(GatewayError):
            await self._pool.load(spec)

    def _roll_back(self, failed: WorkerSpec, cause: str) -> None:
        """Put back the last working preset of each model whose edited worker cannot load.

        An edit of a `url` is kept, since prompts must not go to a server that the user has removed.
        """
        earlier = {
            name: working
            for name, working in self._last_working.items()
            if self.catalog.presets[name].worker.load_key == failed.load_key
            if working.worker.load_key != failed.load_key
            and not (working.worker.urls or failed.urls)
        }
        if earlier:
            self._watch.go_back(failed, cause, earlier)
            specs = [self.catalog.presets[name].worker for name in earlier]
            self._spawn(self.load(spec for spec in specs if spec.load_key != failed.load_key))

    def _configure_pool(self) -> None:
        """A flag or a variable beats the file's `models-max`."""
        most = self._settings.models_max
        if "models_max" not in self._settings.model_fields_set:
            most = int(self.catalog.router.get("models-max", most))
        self._pool.configure(self.catalog.workers.values(), most)

    async def _load_when_drained(self, specs: list[WorkerSpec]) -> None:
        await self._pool.until(lambda: not any(each.retired for each in self._pool.deployments))
        await self.load(spec for spec in specs if self._pool.find(spec))

    def _with_fallbacks(self, first: Preset) -> list[Preset]:
        chain = [first]
        while name := chain[-1].profile.fallback:
            fallback = self.catalog.find(name)
            if fallback is None or fallback in chain:
                break
            chain.append(fallback)
        return chain

    def _not_found(self, name: str, caller: Caller) -> GatewayError:
        if near := [known for known in self.catalog.near(name) if caller.may_use(known)]:
            hint = f"Did you mean {', '.join(near)}?"
        else:
            some = [known for known in self.catalog.presets if caller.may_use(known)][:10]
            hint = f"Models include {', '.join(some)}."
        message = f"There is no model {name!r}. {hint}"
        return GatewayError(404, message, code="model_not_found", param="model")

    def _listing(self, preset: Preset, caller: Caller) -> ListedModel:
        deployment, abilities = self.deployment(preset), self.abilities(preset)
        display_name = preset.profile.display_name or preset.name
        status = self.status(preset)
        if "error" in status:
            status["error"] = cause_for(caller, status["error"])
        return {
            "id": preset.name,
            "object": "model",
            "created": 0,
            "owned_by": "llama-gateway",
            "aliases": preset.aliases,
            "worker": preset.worker.id if caller.may_use(preset.worker.id) else preset.name,
            "status": status,
            "dialect": dialect_of(preset, deployment.info),
            "context_length": deployment.context_size or preset.worker.context_size,
            "meta": {"n_ctx": abilities.context} if abilities.context else {},
            "architecture": {"input_modalities": abilities.inputs},
            "name": display_name,
            "description": preset.profile.description,
            "unlisted": preset.profile.unlisted,
            "type": "model",
            "display_name": display_name,
            "created_at": "1970-01-01T00:00:00Z",
            "lifecycle": "active",
            "max_input_tokens": abilities.context,
        }


def not_allowed(name: str) -> GatewayError:
    message = f"This key may not use {name!r}."
    return GatewayError(403, message, code="model_not_allowed", param="model")


def disabled(preset: Preset) -> GatewayError:
    message = f"Model {preset.name!r} is disabled: {preset.disabled}"
    return GatewayError(503, message, code="model_disabled")
