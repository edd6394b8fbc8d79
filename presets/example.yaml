# yaml-language-server: $schema=schema.json
# Try it with: llama-gateway check example.yaml

defaults:
  ctx-size: 8192
  top-k: 20

models:
  # These two differ only in per-request settings, so they share one worker.
  qwen:
    hf: Qwen/Qwen3-0.6B-GGUF:Q8_0
    alias: [default, thinker]
    reasoning: on
    temp: 0.6
    top-p: 0.95

  qwen-fast:
    extends: qwen
    chat-template-kwargs:
      enable_thinking: false
    temp: 0.7
    top-p: 0.8

  # A llama-server that is already running.
  remote:
    url: ${REMOTE_LLAMA_URL:-http://127.0.0.1:8081}
