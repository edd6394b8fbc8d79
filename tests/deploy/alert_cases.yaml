# For `promtool test rules`. Each alert has series that must fire it and series that must not.
rule_files: [../../deploy/prometheus/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="llama-gateway",instance="bad"}', values: 0x20}
      - {series: 'up{job="llama-gateway",instance="good"}', values: 1x18 0 0}
      - {series: 'llama_gateway_worker_failed{worker="bad"}', values: 1x20}
      - {series: 'llama_gateway_worker_failed{worker="good"}', values: 0x18 1 1}
      - {series: 'llama_gateway_worker_degraded{worker="bad",replica="0",cause="cpu"}', values: 1x20}
      - {series: 'llama_gateway_worker_degraded{worker="bad",replica="1",cause="cpu"}', values: 0x20}
      - {series: 'llama_gateway_worker_degraded{worker="good",replica="0",cause="cpu"}', values: 0x18 1 1}
      - {series: 'llama_gateway_requests_total{model="bad",outcome="error"}', values: 0+1x20}
      - {series: 'llama_gateway_requests_total{model="bad",outcome="ok"}', values: 0+9x20}
      - {series: 'llama_gateway_requests_total{model="good",outcome="error"}', values: 0+1x20}
      - {series: 'llama_gateway_requests_total{model="good",outcome="refused"}', values: 0+99x20}
      - {series: 'llama_gateway_worker_restarts_total{worker="bad"}', values: 0x17 1 2 3}
      - {series: 'llama_gateway_worker_restarts_total{worker="good"}', values: 0x18 1 2}
      - {series: 'llama_gateway_worker_evictions_total{worker="bad",reason="room"}', values: 0+1x20}
      - {series: 'llama_gateway_worker_evictions_total{worker="good",reason="idle"}', values: 0+1x20}
      - {series: 'llama_gateway_queue_wait_seconds_bucket{model="bad",le="30"}', values: 0+1x20}
      - {series: 'llama_gateway_queue_wait_seconds_bucket{model="bad",le="60"}', values: 0+9x20}
      - {series: 'llama_gateway_queue_wait_seconds_bucket{model="bad",le="+Inf"}', values: 0+9x20}
      - {series: 'llama_gateway_queue_wait_seconds_bucket{model="good",le="30"}', values: 0+9x20}
      - {series: 'llama_gateway_queue_wait_seconds_bucket{model="good",le="+Inf"}', values: 0+9x20}
      - {series: 'llama_gateway_schema_failures_total{model="bad"}', values: 0+1x20}
      - {series: 'llama_gateway_schema_failures_total{model="good"}', values: 0x18 1 2}
      - {series: 'llama_gateway_preset_errors{instance="bad"}', values: 0x20}
      - {series: 'llama_gateway_preset_reload_failed{instance="bad"}', values: 1x20}
      - {series: 'llama_gateway_cache_lost_tokens_total{model="bad",cause="evicted"}', values: 0+5000x20}
      - {series: 'llama_gateway_cache_lost_tokens_total{model="good",cause="evicted"}', values: 0+1000x20}
      - {series: 'llama_gateway_preset_errors{instance="good"}', values: 0x20}
      - {series: 'llama_gateway_preset_reload_failed{instance="good"}', values: 0x18 1 1}
    promql_expr_test:
      - expr: count by (alertname, instance, worker, model) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="GatewayDown",instance="bad"}', value: 1}
          - {labels: '{alertname="WorkerFailed",worker="bad"}', value: 1}
          - {labels: '{alertname="WorkerDegraded",worker="bad"}', value: 1}
          - {labels: '{alertname="ModelErrors",model="bad"}', value: 1}
          - {labels: '{alertname="WorkerRestarting",worker="bad"}', value: 1}
          - {labels: '{alertname="WorkerThrashing",worker="bad"}', value: 1}
          - {labels: '{alertname="LongQueue",model="bad"}', value: 1}
          - {labels: '{alertname="SchemaFailures",model="bad"}', value: 1}
          - {labels: '{alertname="PromptCacheMisses",model="bad"}', value: 1}
          - {labels: '{alertname="PresetsBroken",instance="bad"}', value: 1}
  - interval: 1m
    input_series: []
    alert_rule_test:
      - alertname: GatewayDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: llama-gateway, severity: critical}
            exp_annotations: {summary: "A gateway is down, or refuses the metrics key."}
