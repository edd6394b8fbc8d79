"""Prometheus series. No label takes a value that a client chose."""

import time
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.registry import Collector

from gateway.access.caller import Caller
from gateway.chat.events import Usage
from gateway.observe import kinds
from gateway.observe.misses.causes import Cause
from gateway.observe.trace import Trace

SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
TOKEN_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.6, 1.5)
OUTCOMES = ("ok", "refused", "error", "cancelled")
MODELS_IN_FULL = 50
"""Only so many models get every series at the start, since each has about 160."""


class Metrics:
    """Owns the registry, and the series that finished requests and loads add to."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self._watched: list[Collector] = []
        ProcessCollector(registry=self._registry)
        self._requests = self._counter("requests", "Requests that ended.", "outcome")
        self._tokens = self._counter(
            "tokens",
            "Tokens. Cached is part of prompt and reasoning of output, so do not sum the kinds.",
            "kind",
        )
        self._token_usage = self._counter(
            "token_usage", "Tokens, in kinds that do not overlap.", "kind"
        )
        self._repairs = self._counter(
            "repairs", "Things mended or dropped in requests and replies.", "kind"
        )
        self._recoveries = self._counter(
            "recoveries",
            "Second tries: after an early end, a lost worker or a full cache, or by a fallback.",
            "kind",
        )
        self._schema_failures = self._counter(
            "schema_failures", "Replies that broke a response or strict tool schema."
        )
        self._lost_tokens = self._counter(
            "cache_lost_tokens",
            "Prompt tokens that an earlier turn had already processed.",
            "cause",
        )
        self._read_ahead = self._counter(
            "read_ahead_tokens", "Prompt tokens processed between turns, for no request."
        )
        self._key_requests = self._counter(
            "key_requests", "Requests that ended, by the name of their key.", "outcome", by="key"
        )
        self._key_tokens = self._counter(
            "key_tokens", "Tokens, by the name of their key. The kinds overlap.", "kind", by="key"
        )
        self._key_token_usage = self._counter(
            "key_token_usage",
            "Tokens, by the name of their key, in kinds that do not overlap.",
            "kind",
            by="key",
        )
        self._load = self._histogram(
            "load_duration_seconds", "Time to load a worker, under its first model's name."
        )
        self._queue = self._histogram(
            "queue_wait_seconds", "Time spent waiting for a load and a slot."
        )
        self._per_token = self._histogram(
            "time_per_output_token_seconds", "A reply's mean time per token.", TOKEN_SECONDS
        )
        self._duration = self._histogram(
            "request_duration_seconds", "Time from a request's arrival to its end."
        )
        self._first_token = self._histogram(
            "time_to_first_token_seconds", "Time from arrival to the first token."
        )

    def _counter(self, name: str, text: str, *labels: str, by: str = "model") -> Counter:
        return Counter(f"llama_gateway_{name}", text, [by, *labels], registry=self._registry)

    def _histogram(self, name: str, text: str, buckets: tuple[float, ...] = SECONDS) -> Histogram:
        return Histogram(
            f"llama_gateway_{name}", text, ["model"], buckets=buckets, registry=self._registry
        )

    def watch(self, collector: Collector) -> None:
        self._watched.append(collector)

    def expect(self, models: Collection[str], workers: Iterable[str]) -> None:
        """Prometheus sees no increase in a counter that appears at 1, and would miss an error."""
        for model in ("", *models):  # A request that reaches no model has an empty label.
            for outcome in OUTCOMES:
                self._requests.labels(model, outcome)
        for model in models:
            self._schema_failures.labels(model)
            self._read_ahead.labels(model)
            for cause in get_args(Cause):
                self._lost_tokens.labels(model, cause)
            _count_tokens(self._tokens, self._token_usage, model, Usage())
        for model in islice(models, MODELS_IN_FULL):
            for kind in kinds.REPAIRS:
                self._repairs.labels(model, kind)
            for kind in kinds.RECOVERIES:
                self._recoveries.labels(model, kind)
            for histogram in (self._queue, self._per_token, self._duration, self._first_token):
                histogram.labels(model)
        self._duration.labels("")
        for worker in islice(workers, MODELS_IN_FULL):
            self._load.labels(worker)

    def expect_keys(self, names: Iterable[str]) -> None:
        for name in names:
            for outcome in OUTCOMES:
                self._key_requests.labels(name, outcome)
            _count_tokens(self._key_tokens, self._key_token_usage, name, Usage())

    def record(self, trace: Trace, key_name: str) -> None:
        if trace.received.was_relayed:
            return  # the gateway that served it has counted it
        model = trace.resolution.model
        self._requests.labels(model, trace.outcome).inc()
        if key_name:
            self._key_requests.labels(key_name, trace.outcome).inc()
        self._duration.labels(model).observe(time.monotonic() - trace.began)
        for kind in trace.repairs:
            self._repairs.labels(model, kind).inc()
        for kind in trace.recoveries:
            self._recoveries.labels(model, kind).inc()
        if miss := trace.cache_miss:
            self._lost_tokens.labels(model, miss["cause"]).inc(miss["tokens"])
        if trace.schema_failures:
            self._schema_failures.labels(model).inc(trace.schema_failures)
        if trace.output.first_token:
            self._first_token.labels(model).observe(trace.output.first_token - trace.began)
        if trace.wait.queue is not None:
            self._queue.labels(model).observe(trace.wait.queue)
        for finish in trace.output.finishes:
            milliseconds = finish.timings.get("predicted_per_token_ms")
            if milliseconds and finish.usage.output > 1:
                self._per_token.labels(model).observe(milliseconds / 1000)
        if (usage := trace.output.usage).prompt:
            _count_tokens(self._tokens, self._token_usage, model, usage)
            if key_name:
                _count_tokens(self._key_tokens, self._key_token_usage, key_name, usage)

    def record_read_ahead(self, model: str, tokens: int) -> None:
        self._read_ahead.labels(model).inc(tokens)

    def record_load(self, worker: str, seconds: float) -> None:
        self._load.labels(worker).observe(seconds)

    def visible_to(self, caller: Caller) -> Collector:
        """Any thread may collect the result, since the watched state is read now."""
        state = [family for collector in self._watched for family in collector.collect()]
        return _VisibleSeries(self._registry, state, caller)


class _VisibleSeries(Collector):
    """A restricted key sees no series of another key, or of a model that it may not use."""

    def __init__(self, registry: CollectorRegistry, state: list[Metric], caller: Caller) -> None:
        self._registry = registry
        self._state = state
        self._caller = caller

    def collect(self) -> Iterator[Metric]:
        caller = self._caller
        for family in (*self._registry.collect(), *self._state):
            if caller.restricted:
                family.samples = [each for each in family.samples if _is_own(each.labels, caller)]
            yield family


def _is_own(labels: dict[str, str], caller: Caller) -> bool:
    model = labels.get("model") or labels.get("worker")
    return labels.get("key", caller.name) == caller.name and (not model or caller.may_use(model))


def _count_tokens(overlapping: Counter, disjoint: Counter, owner: str, usage: Usage) -> None:
    for kind in ("prompt", "cached", "reasoning", "output"):
        overlapping.labels(owner, kind).inc(getattr(usage, kind))
    # Another kind of server may report a part that is larger than its whole.
    cached, reasoning = min(usage.cached, usage.prompt), min(usage.reasoning, usage.output)
    parts = {
        "processed": usage.prompt - cached,
        "cached": cached,
        "reasoning": reasoning,
        "answer": usage.output - reasoning,
    }
    for kind, tokens in parts.items():
        disjoint.labels(owner, kind).inc(tokens)
