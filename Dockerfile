ARG BACKEND=cpu
# One of the stages below, or any image with /app/llama-server and apt.
ARG LLAMA_IMAGE=${BACKEND}

# llama.cpp publishes images for only one build a day, so these stages have only the libraries,
# and llama-server comes from the archive of the build that the gateway pins.
FROM ubuntu:26.04 AS cpu
RUN apt-get update \
    && apt-get install -y --no-install-recommends ffmpeg libgomp1 \
    && rm -rf /var/lib/apt/lists/*

# The archive has CUDA's runtime, and the NVIDIA Container Toolkit mounts the driver.
FROM cpu AS cuda
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM cpu AS vulkan
RUN apt-get update \
    && apt-get install -y --no-install-recommends libvulkan1 mesa-vulkan-drivers libegl1 libgl1 libgles2 \
    && rm -rf /var/lib/apt/lists/*

FROM ${LLAMA_IMAGE} AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl python3 tini \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY . /src
RUN python3 -m venv /opt/gateway && /opt/gateway/bin/pip install --no-cache-dir -c /src/constraints.txt /src
ARG BACKEND
# An image of the user's keeps its own llama-server. The mount spares a rebuild the download.
RUN --mount=type=cache,target=/builds mkdir /pinned \
    && if [ ! -e /app/llama-server ]; then \
    /opt/gateway/bin/python -m backends.programs.image "$BACKEND" "/builds/$(uname -m)" /pinned; \
    fi

FROM base
COPY --from=build /pinned /app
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
