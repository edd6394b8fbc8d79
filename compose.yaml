# Variables come from the shell or from .env. See docs/deploy.md.
name: llama-gateway

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

services:
  gateway:
    <<: *service
    extends:
      file: deploy/compose/${BACKEND:-cpu}.yaml
      service: gateway
    image: llama-gateway:${BACKEND:-cpu}
    pull_policy: build
    build:
      context: .
      args:
        BACKEND: ${BACKEND:-cpu}
        LLAMA_IMAGE: ${LLAMA_IMAGE:-${BACKEND:-cpu}}
    command: [serve]
    # The history of requests is filed under this name, which would be new in each container.
    hostname: gateway
    environment:
      LLAMA_GATEWAY_MODELS_PRESET: /presets/${PRESET:-starter.ini}
      LLAMA_GATEWAY_REDIS_URL: ${LLAMA_GATEWAY_REDIS_URL:-redis://redis:6379?password_file=/run/redis/password}
      # The address in `ports`. Unless it is loopback, a gateway with no keys warns.
      LLAMA_GATEWAY_PUBLISHED_HOST: ${BIND:-127.0.0.1}
      LLAMA_API_KEY:
      LLAMA_GATEWAY_ADMIN_KEY:
      LLAMA_GATEWAY_ADVERTISE_URL:
      LLAMA_GATEWAY_ALLOWED_HOSTS:
      LLAMA_GATEWAY_API_KEY:
      LLAMA_GATEWAY_CLUSTER_KEY:
      LLAMA_GATEWAY_CORS_ORIGINS:
      LLAMA_GATEWAY_HISTORY_DAYS:
      LLAMA_GATEWAY_HISTORY_MIB:
      LLAMA_GATEWAY_KEYS_FILE:
      LLAMA_GATEWAY_MEMORY_LIMIT_MIB:
      LLAMA_GATEWAY_MODELS_MAX:
      LLAMA_GATEWAY_SLOT_CACHE_MIB:
      LLAMA_GATEWAY_STORED_RESPONSES_MIB:
      HF_TOKEN:
    ports: ["${BIND:-127.0.0.1}:${GATEWAY_PORT:-8080}:8080"]
    volumes:
      # The folder, because an editor that saves by renaming would detach a mounted file.
      - type: bind
        source: ${PRESETS_DIR:-./presets}
        target: /presets
        read_only: true
      - models:/models
      - cache:/cache
      - state:/state
      - redis-password:/run/redis:ro
    cap_drop: [ALL]
    # Longer than the gateway's 30 s drain.
    stop_grace_period: 45s
    depends_on: [redis]

  redis:
    <<: *service
    image: redis:7.4.2-alpine
    # start.sh sets `requirepass`, and then runs the image's own entry point.
    entrypoint: [/bin/sh, /etc/redis/start.sh, docker-entrypoint.sh]
    # Everything in it expires or is rebuilt by the gateways, so nothing goes to disk. The gateways
    # keep stored responses to half of this memory, and Redis must never evict a rate counter.
    command: [redis-server, --save, "", --appendonly, "no", --maxmemory, 512mb, --maxmemory-policy, noeviction]
    environment:
      REDIS_PASSWORD:
    volumes:
      - ./deploy/redis:/etc/redis:ro
      - redis-password:/run/redis
    healthcheck:
      test: [CMD-SHELL, 'REDISCLI_AUTH=$$(cat /run/redis/password) redis-cli -e ping']
      interval: 10s

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    entrypoint: [/bin/sh, /etc/prometheus/start.sh]
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
    environment:
      METRICS_KEY: ${METRICS_KEY:-${LLAMA_GATEWAY_API_KEY:-${LLAMA_API_KEY:-${LLAMA_GATEWAY_ADMIN_KEY:-}}}}
    ports: ["${MONITORING_BIND:-127.0.0.1}:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:12.1.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/llama-gateway.json
    ports: ["${MONITORING_BIND:-127.0.0.1}:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]

volumes:
  models:
  cache:
  state:
  redis-password:
  prometheus:
