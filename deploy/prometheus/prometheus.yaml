global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: llama-gateway
    authorization:
      credentials_file: /tmp/metrics-key
    static_configs:
      - targets: ["gateway:8080"]
