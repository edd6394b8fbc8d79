name: Images
on:
  push:
    branches: [main]
  pull_request:
    paths: [Dockerfile, .dockerignore, compose.yaml, constraints.txt, deploy/**, backends/programs/**, .github/workflows/images.yaml]
permissions:
  contents: read
jobs:
  image:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        backend: [cpu, cuda, vulkan]
    env:
      BACKEND: ${{ matrix.backend }}
      RENDER_GID: "0" # The runner has no GPU.
    steps:
      - uses: actions/checkout@v4
      - run: docker compose build gateway
      - name: Run both programs
        run: |
          docker run --rm "llama-gateway:$BACKEND" --help
          docker run --rm --entrypoint /app/llama-server "llama-gateway:$BACKEND" --version
      - name: With no key, admin routes need the token, and Redis needs its password
        if: matrix.backend == 'cpu'
        run: |
          status() { curl -s -o /dev/null -w '%{http_code}' "$@" 127.0.0.1:8080/admin/workers; }
          docker compose up --wait gateway
          test "$(status)" = 403
          test "$(status -H "x-api-key: $(docker compose exec -T gateway llama-gateway token)")" = 200
          docker compose exec -T gateway llama-gateway ps
          docker compose exec -T redis redis-cli ping | grep NOAUTH
          docker compose logs gateway | grep 'joined the cluster'
          docker compose down
      - name: Smoke test the stack
        if: matrix.backend == 'cpu'
        run: |
          LLAMA_GATEWAY_API_KEY=$(openssl rand -hex 24)
          export LLAMA_GATEWAY_API_KEY
          docker compose up --wait
          get() { curl -fsS --retry 20 --retry-delay 3 --retry-all-errors "$@"; }
          echo "Authorization: Bearer $LLAMA_GATEWAY_API_KEY" > "$RUNNER_TEMP/key"
          get -H "@$RUNNER_TEMP/key" 127.0.0.1:8080/v1/chat/completions \
            --json '{"model": "smol", "max_tokens": 8, "messages": [{"role": "user", "content": "Hello"}]}' |
            jq -e '.usage.completion_tokens > 0'
          get 127.0.0.1:3000/api/dashboards/uid/llama-gateway | jq -e '.dashboard.panels | length > 0'
          sleep 15
          get '127.0.0.1:9090/api/v1/query?query=up' | jq -e '.data.result[0].value[1] == "1"'
          docker compose stop gateway
          test "$(docker inspect -f '{{.State.ExitCode}}' "$(docker compose ps -aq gateway)")" = 0
      - if: failure()
        run: docker compose logs
