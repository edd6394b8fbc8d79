"""Where a worker runs, and how much memory it takes there. Everything here blocks."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from backends.cache import Cache
from backends.errors import BackendError
from backends.gguf.whole import gguf_paths, require_whole
from backends.hardware import drivers
from backends.hardware.devices import Device
from backends.hardware.memory import HOST, Memory, host_memory
from backends.hub.fetch import fetch_files
from backends.placement import fit, measured
from backends.placement.choice import choose_devices, settings_from_variables
from backends.placement.context import with_context
from backends.placement.demand import Demand, fits, granted, rooms
from backends.placement.estimate import FIT_CONTEXT, Footprint, estimate
from backends.placement.forecast import forecast
from backends.placement.offload import borrowed, check_fits, own_memory, spread
from backends.programs.binaries import default_binary_for, present_binary
from backends.spec import WorkerSpec

# Each of these says where the user wants the model, by the cards' names or their order.
_CHOOSES_CARDS = frozenset(
    {"device", "device-draft", "tensor-split", "split-mode", "main-gpu", "override-tensor", "rpc"}
)


@dataclass(frozen=True)
class Placement:
    cache: Cache
    binary: str
    backend: str
    devices: tuple[str, ...]
    options: Mapping[str, str] = field(repr=False)
    """With local files, and the flags that keep llama.cpp to `devices`."""
    env: Mapping[str, str] = field(repr=False)
    """Additions to the process's environment."""
    needs: Mapping[str, int]
    """Bytes for one replica by memory pool, never more than its total."""
    memory: Mapping[str, Memory]
    """Each memory pool of `needs`, when this was made."""
    key: str = ""
    """What a measurement of this load is kept under."""
    measured: bool = False
    """Whether `needs` comes from an earlier load."""
    gpus: tuple[Device, ...] = ()
    """The devices that `devices` names."""
    margins: Mapping[str, int] = field(default_factory=dict)
    """The bytes that llama.cpp leaves free in each memory pool, even at the model's cost."""
    moves_layers: bool = False
    """Whether llama.cpp moves to the host what the GPUs cannot hold."""
    whole_context: int = 0
    """The tokens that a slot gets if there is room. It is 0 if llama.cpp may not cut them."""
    fits_layers: bool = True
    """Whether the GPUs, with nothing else on them, hold the layers and the least context."""
    fits_context: bool = True
    """Whether they also hold the whole context."""
    unused_backend: str = ""
    """This machine has a GPU for that backend, and the binary lists none."""
    single_cards: tuple["Placement", ...] = ()
    """The same model on each card that can hold it alone."""

    def counted_once(self, needs: Mapping[str, int]) -> dict[str, int]:
        """The needs without the host's share in integrated GPUs, so that they can be summed."""
        if not any(gpu.integrated for gpu in self.gpus):
            return dict(needs)
        shared = borrowed(needs, self.gpus, machine_bytes())
        return {**needs, HOST: max(needs[HOST] - shared, 0)}


def place(
    cache: Cache, spec: WorkerSpec, default_binary: str | None, host_limit: int | None = None
) -> Placement:
    """Install and download what a worker needs, and say where it goes.

    Raises TooLarge if it can never fit.
    """
    binary = default_binary_for(cache, spec, default_binary)
    choose_devices(spec, binary)  # A missing device is reported before a long download.
    options = dict(spec.options)
    if token := dict(spec.env).get("HF_TOKEN"):
        options.setdefault("hf-token", token)
    local = fetch_files(cache, options)
    for path in gguf_paths(local):
        if os.path.exists(path):  # The worker may have yet to download it.
            require_whole(path)
    return plan(cache, spec, binary, local, host_limit)


def plan(
    cache: Cache,
    spec: WorkerSpec,
    binary: str,
    options: Mapping[str, str],
    host_limit: int | None = None,
    asks_build: bool = True,
) -> Placement:
    """`place`, for a binary and files that are at hand.

    A forecast takes seconds, so a survey of many models does without.
    """
    choice = choose_devices(spec, binary)
    if choice.devices:  # Their free memory has changed since the last listing.
        choice = choose_devices(spec, binary, fresh=True)
    devices, host = tuple(choice.devices), host_memory(host_limit)
    options = with_context(spec, options, binary, devices, host.total) | dict(choice.flags)
    load = _Load(cache, spec, binary, options, devices, host).with_floor()
    demand = load.demand(asks_build)
    on_all = load.placement(demand)
    if not on_all.measured:
        load.check_fits()
    on_one = (
        load.on(card).placement(demand.on_one_card(card.pool)) for card in load.cards_to_choose()
    )
    return replace(on_all, single_cards=tuple(each for each in on_one if each.fits_layers))


def expected_options(
    cache: Cache,
    spec: WorkerSpec,
    options: Mapping[str, str],
    default_binary: str | None,
    host_limit: int | None,
) -> dict[str, str]:
    """The options of a load that is yet to come. A context that will be cut is at its floor.

    It goes by the estimate and the binary's last listing, so that it is quick.
    """
    binary, host = "", host_memory(host_limit)
    devices: tuple[Device, ...] = ()
    if "ctx-size" not in options and not spec.is_external:
        with suppress(BackendError):  # The load reports a binary or a device that is missing.
            if binary := present_binary(cache, spec, default_binary) or "":
                devices = tuple(choose_devices(spec, binary).devices)
    options = with_context(spec, options, binary, devices, host.total)
    load = _Load(cache, spec, binary, options, devices, host).with_floor()
    return fit.with_slot_context(options, load.assured_context()) if devices else options


def machine_bytes() -> int:
    return host_memory(None).total


@dataclass(frozen=True)
class _Load:
    """One way to load a model: its settings, on certain devices."""

    cache: Cache
    spec: WorkerSpec
    binary: str
    options: Mapping[str, str]
    devices: tuple[Device, ...]
    host: Memory

    @property
    def env(self) -> dict[str, str]:
        return dict(self.spec.env)

    @cached_property
    def settings(self) -> dict[str, str]:
        return settings_from_variables(self.env) | dict(self.options)

    @cached_property
    def size(self) -> Footprint:
        return estimate(self.settings)

    @property
    def memory(self) -> dict[str, Memory]:
        return {device.pool: device.memory for device in self.devices} | {HOST: self.host}

    @property
    def room(self) -> dict[str, int]:
        return rooms(self.memory, fit.margins(self.settings, self.devices))

    def on(self, card: Device) -> "_Load":
        return replace(self, devices=(card,), options={**self.options, "device": card.name})

    def cards_to_choose(self) -> Sequence[Device]:
        """Replicas share one placement, so they keep all cards."""
        given = settings_from_variables(self.env) | dict(self.spec.options)
        is_left_to_us = _CHOOSES_CARDS.isdisjoint(given) and self.spec.replicas == 1
        cards = [device for device in self.devices if device.pool != HOST]
        return cards if is_left_to_us and len(cards) > 1 else []

    def with_floor(self) -> "_Load":
        """Have llama.cpp move layers to the host before it cuts the context below an agent's.

        Where it cannot move layers, a floor would only turn a small context into a failed load.
        """
        settings = self.settings
        is_chat = "true" not in (settings.get("embeddings"), settings.get("reranking"))
        can_choose = fit.cuts_context(settings) and fit.moves_layers(settings, self.devices)
        if not (is_chat and can_choose) or "fit-ctx" in settings:
            return self
        capacity = self.host.total + sum(own_memory(gpu, machine_bytes()) for gpu in self.devices)
        floor = min(fit.AGENT_CONTEXT, self.size.context)
        while floor > FIT_CONTEXT:
            if estimate(fit.with_slot_context(settings, floor)).total < capacity:
                return replace(self, options={**self.options, "fit-ctx": str(floor)})
            floor //= 2
        return self

    def assured_context(self) -> int:
        size = self.size
        whole = estimate(fit.with_slot_context(self.settings, size.context))
        # Beside other models, it may be given only one of the cards.
        choices = [self.on(card) for card in self.cards_to_choose()] or [self]
        if all(fits(spread(whole, each.devices, each.settings), each.room) for each in choices):
            return size.context
        return fit.least_context(self.settings, size)

    def demand(self, asks_build: bool) -> Demand:
        size = self.size
        if not self.devices:
            on_host = spread(size, (), self.settings)
            return Demand(on_host, on_host)
        least = fit.least_context(self.settings, size)
        sizes = {tokens: self._sizes_with(tokens, asks_build) for tokens in {least, size.context}}
        return Demand(sizes[least], sizes[size.context])

    def _sizes_with(self, tokens: int, asks_build: bool) -> dict[str, int]:
        """llama.cpp's own figures where it gives them, and else our estimate."""
        settings = fit.with_slot_context(self.settings, tokens)
        size = estimate(settings)
        told = asks_build and forecast(self.cache, self.binary, settings, self.env, self.devices)
        if not told:
            return spread(size, self.devices, settings)
        untold = Footprint(projector=size.projector, draft=size.draft)
        sizes = Counter(spread(untold, self.devices, settings))
        sizes.update(told)
        return dict(sizes)

    def check_fits(self) -> None:
        size, settings, env = self.size, self.settings, {**os.environ, **self.env}
        check_fits(self.spec.id, size, self.devices, settings, env, self.memory, machine_bytes())

    def placement(self, demand: Demand) -> Placement:
        settings, memory, devices, room = self.settings, self.memory, self.devices, self.room
        moves_layers = fit.moves_layers(settings, devices)
        # The estimate does not know which tensors a pattern keeps on the host.
        needs = granted(demand, room, moves_layers or "override-tensor" in settings)
        needs[HOST] += borrowed(needs, devices, machine_bytes())
        pools = [(device.name, device.pool) for device in devices]
        key = measured.load_key(self.binary, settings, self.env, pools)
        known = measured.recall(self.cache, key) or {}
        if known.keys() != needs.keys() or _within_totals(known, memory) != known:
            known = {}
        is_left_to_us = self.spec.backend == "auto" and "device" not in settings
        misses_gpu = is_left_to_us and not devices and self.spec.engine != "python"
        unused = drivers.gpu_backends() if misses_gpu else []
        return Placement(
            self.cache,
            self.binary,
            devices[0].backend if devices else "cpu",
            tuple(device.name for device in devices),
            self.options,
            self.env,
            needs=known or _within_totals(needs, memory),
            memory={pool: memory[pool] for pool in needs},
            key=key,
            measured=bool(known),
            gpus=devices,
            margins=fit.margins(settings, devices),
            moves_layers=moves_layers,
            whole_context=self.size.context if fit.cuts_context(settings) else 0,
            fits_layers=fits(demand.least, room),
            fits_context=fits(demand.most, room),
            unused_backend=next(iter(unused), ""),
        )


def _within_totals(needs: Mapping[str, int], memory: Mapping[str, Memory]) -> dict[str, int]:
    return {name: min(need, memory[name].total) for name, need in needs.items()}
