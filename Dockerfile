ARG BACKEND=cpu
# One of the stages below, or any image with /app/llama-server and apt.
ARG LLAMA_IMAGE=${BACKEND}

# llama.cpp publishes images for only some builds.
FROM ghcr.io/ggml-org/llama.cpp:server-b12464 AS cpu
FROM ghcr.io/ggml-org/llama.cpp:server-cuda-b12464 AS cuda
FROM ghcr.io/ggml-org/llama.cpp:server-vulkan-b12464 AS vulkan

FROM ${LLAMA_IMAGE} AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl python3 tini \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY . /src
RUN python3 -m venv /opt/gateway && /opt/gateway/bin/pip install --no-cache-dir -c /src/constraints.txt /src

FROM base
COPY --from=build /opt/gateway /opt/gateway
# A new volume takes the owner of the folder that it covers.
RUN useradd --uid 10001 --create-home gateway && install -d -o gateway -g gateway /cache /models /state
# llama-server's libraries lie beside it in /app.
ENV PATH=/opt/gateway/bin:${PATH} \
    LD_LIBRARY_PATH=/app${LD_LIBRARY_PATH:+:${LD_LIBRARY_PATH}} \
    LLAMA_GATEWAY_LLAMA_SERVER=/app/llama-server \
    LLAMA_GATEWAY_HOST=0.0.0.0 \
    LLAMA_GATEWAY_CACHE_DIR=/cache \
    LLAMA_GATEWAY_STATE_DIR=/state \
    HF_HOME=/models/huggingface
USER 10001
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD curl -fsSk --noproxy '*' \
    "http${LLAMA_GATEWAY_SSL_CERT_FILE:+s}://127.0.0.1:${LLAMA_GATEWAY_PORT:-8080}${LLAMA_GATEWAY_API_PREFIX%/}/health"
# tini reaps orphans and signals only the gateway, which drains before it stops its workers.
ENTRYPOINT ["tini", "--", "llama-gateway"]
CMD ["serve"]
