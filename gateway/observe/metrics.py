"""Prometheus series. No label takes a value that a client chose."""

import time

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics, generate_latest

from gateway.chat.events import total_usage
from gateway.chat.trace import Trace

SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
CLIENT_LEFT = 499


def outcome_of(trace: Trace) -> str:
    if trace.status == CLIENT_LEFT:
        return "cancelled"
    return "ok" if trace.status < 400 else "refused" if trace.status < 500 else "error"


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self._requests = self._counter("requests", "Requests that ended.", "outcome")
        self._tokens = self._counter("tokens", "Tokens. Cached is part of prompt; reasoning is part of output.", "kind")
        self._repairs = self._counter("repairs", "Things mended or dropped in requests and replies.", "kind")
        self._recoveries = self._counter("recoveries", "Tries to continue a turn that ended too early.", "kind")
        self._schema_failures = self._counter("schema_failures", "Replies that broke a response or strict tool schema.")
        self._load = self._histogram("load_duration_seconds", "Time to load a worker, under its first model's name.")
        self._duration = self._histogram("request_duration_seconds", "Time from a request's arrival to its end.")
        self._first_token = self._histogram("time_to_first_token_seconds", "Time from arrival to the first token.")

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"llama_gateway_{name}", text, ["model", *labels], registry=self._registry)

    def _histogram(self, name: str, text: str) -> Histogram:
        return Histogram(f"llama_gateway_{name}", text, ["model"], buckets=SECONDS, registry=self._registry)

    def record(self, trace: Trace) -> None:
        model = trace.model
        self._requests.labels(model, outcome_of(trace)).inc()
        self._duration.labels(model).observe(time.monotonic() - trace.began)
        for kind in trace.repairs:
            self._repairs.labels(model, kind).inc()
        for kind in trace.recoveries:
            self._recoveries.labels(model, kind).inc()
        if trace.schema_failures:
            self._schema_failures.labels(model).inc(trace.schema_failures)
        if trace.first_token:
            self._first_token.labels(model).observe(trace.first_token - trace.began)
        if trace.finishes:
            usage = total_usage(trace.finishes)
            for kind in ("prompt", "cached", "reasoning", "output"):
                self._tokens.labels(model, kind).inc(getattr(usage, kind))

    def record_load(self, worker: str, seconds: float) -> None:
        self._load.labels(worker).observe(seconds)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)
