# Every ready pod behind the headless service is a replica.
models:
  qwen:
    url: dns+http://qwen:8080
    api-key: ${WORKER_KEY}
