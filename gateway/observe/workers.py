"""Workers' and presets' state as Prometheus series, read at each scrape. No worker is asked."""

from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from backends.placement.outcome import Cause
from gateway.routing.deployment import Deployment
from gateway.routing.policy import State

EVICTIONS = ("room", "idle", "unload", "squeezed")


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"llama_gateway_{name}", text, labels=labels)


def _counter(name: str, text: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"llama_gateway_{name}", text, labels=labels)


def _one_if(condition: bool) -> int:
    return 1 if condition else 0


class StateCollector(Collector):
    """Owns nothing: it reads the pool and the presets anew for each scrape."""

    def __init__(
        self,
        deployments: Callable[[], list[Deployment]],
        preset_faults: Callable[[], tuple[int, bool]],
    ) -> None:
        self._deployments = deployments
        self._preset_faults = preset_faults

    def collect(self) -> Iterator[Metric]:
        # A worker that is draining after an edit may share its name with its successor,
        # which then stands for both.
        deployments = {
            deployment.spec.id: deployment for deployment in reversed(self._deployments())
        }
        yield from self._replicas(deployments)
        yield from self._placements(deployments)
        queued = _gauge(
            "worker_queued_requests", "Requests that wait for a load or a slot.", "worker"
        )
        failed = _gauge("worker_failed", "1 if the worker is down after a failure.", "worker")
        loads = _counter("worker_loads", "Finished loads.", "worker")
        restarts = _counter("worker_restarts", "Loads after a worker was lost.", "worker")
        evictions = _counter("worker_evictions", "Unloads.", "worker", "reason")
        for name, deployment in deployments.items():
            queued.add_metric([name], deployment.waiting)
            failed.add_metric([name], _one_if(bool(deployment.failure)))
            loads.add_metric([name], deployment.counts["load"])
            restarts.add_metric([name], deployment.counts["restart"])
            for reason in EVICTIONS:
                evictions.add_metric([name, reason], deployment.counts[f"eviction:{reason}"])
        errors = _gauge("preset_errors", "Errors in the presets that are in use.")
        unapplied = _gauge(
            "preset_reload_failed", "1 if the last edit of the presets was not applied."
        )
        error_count, reload_failed = self._preset_faults()
        errors.add_metric([], error_count)
        unapplied.add_metric([], _one_if(reload_failed))
        yield from (queued, failed, loads, restarts, evictions, errors, unapplied)

    def _replicas(self, deployments: dict[str, Deployment]) -> Iterator[Metric]:
        states = _gauge(
            "worker_state", "1 for the state that a replica is in.", "worker", "replica", "state"
        )
        slots = _gauge(
            "worker_slots", "Requests that a replica can run at once.", "worker", "replica"
        )
        busy = _gauge(
            "worker_busy_slots", "Requests that a replica is running.", "worker", "replica"
        )
        memory = _gauge(
            "worker_memory_bytes",
            "Memory that a replica took when it loaded.",
            "worker",
            "replica",
            "pool",
        )
        for name, deployment in deployments.items():
            for replica in deployment.replicas:
                labels = [name, str(replica.index)]
                for state in State:
                    states.add_metric([*labels, state], _one_if(replica.state is state))
                slots.add_metric(labels, replica.slots)
                busy.add_metric(labels, replica.busy)
                if replica.state is State.UNLOADED:
                    continue
                for pool, size in deployment.memory.items():
                    memory.add_metric([*labels, pool], size)
        yield from (states, slots, busy, memory)

    def _placements(self, deployments: dict[str, Deployment]) -> Iterator[Metric]:
        layers = _gauge(
            "worker_layers",
            "A replica's layers on the `gpu` and on the `cpu`, if it was given a GPU.",
            "worker",
            "replica",
            "place",
        )
        degraded = _gauge(
            "worker_degraded",
            "1 if a replica fell back to the CPU, or lost layers or context to a lack of memory.",
            "worker",
            "replica",
            "cause",
        )
        for name, deployment in deployments.items():
            for replica in deployment.replicas:
                labels, outcome = [name, str(replica.index)], replica.outcome
                if outcome.layers:
                    layers.add_metric([*labels, "gpu"], outcome.gpu_layers)
                    layers.add_metric([*labels, "cpu"], outcome.layers - outcome.gpu_layers)
                found = outcome.shortfall and outcome.shortfall.cause
                for cause in get_args(Cause):
                    degraded.add_metric([*labels, cause], _one_if(cause == found))
        yield from (layers, degraded)
