services:
  gateway:
    environment:
      # With `auto`, a container that cannot see its GPU would run on the CPU.
      LLAMA_GATEWAY_BACKEND: ${LLAMA_GATEWAY_BACKEND:-cuda}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
