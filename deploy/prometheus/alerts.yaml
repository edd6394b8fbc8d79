groups:
  - name: llama-gateway
    rules:
      - alert: GatewayDown
        expr: up{job="llama-gateway"} == 0 or absent(up{job="llama-gateway"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A gateway is down, or refuses the metrics key."}
      - alert: WorkerFailed
        expr: max by (worker) (llama_gateway_worker_failed) == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.worker }} is down after a failure."}
      - alert: ModelErrors
        expr: >-
          sum by (model) (rate(llama_gateway_requests_total{outcome="error"}[5m]))
          / sum by (model) (rate(llama_gateway_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "Over 5% of requests to {{ $labels.model }} fail."}
      - alert: WorkerDegraded
        expr: max by (worker, cause) (llama_gateway_worker_degraded) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.worker }} has less of the GPU or of its context than it needs: {{ $labels.cause }}."}
      - alert: WorkerRestarting
        expr: sum by (worker) (increase(llama_gateway_worker_restarts_total[15m])) > 2.5
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.worker }} keeps crashing."}
      - alert: WorkerThrashing
        expr: sum by (worker) (increase(llama_gateway_worker_evictions_total{reason="room"}[15m])) > 10
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.worker }} keeps being unloaded to make room."}
      - alert: LongQueue
        expr: histogram_quantile(0.95, sum by (model, le) (rate(llama_gateway_queue_wait_seconds_bucket[5m]))) > 30
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Requests to {{ $labels.model }} wait over 30 s."}
      - alert: SchemaFailures
        expr: sum by (model) (increase(llama_gateway_schema_failures_total[15m])) > 5
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.model }} keeps breaking schemas."}
      - alert: PromptCacheMisses
        expr: sum by (model, cause) (increase(llama_gateway_cache_lost_tokens_total[15m])) > 50000
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.model }} keeps processing its prompts again: {{ $labels.cause }}."}
      - alert: PresetsBroken
        expr: max by (instance) (llama_gateway_preset_errors + llama_gateway_preset_reload_failed) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The presets have errors, or an edit was not applied."}
