services:
  gateway:
    environment:
      # With `auto`, a container that cannot see its GPU would run on the CPU.
      LLAMA_GATEWAY_BACKEND: ${LLAMA_GATEWAY_BACKEND:-vulkan}
    devices: ["/dev/dri:/dev/dri"]
    # The `render` group owns /dev/dri/renderD*. Its number differs from host to host, and Docker
    # would look its name up in the image.
    group_add:
      - "${RENDER_GID:?set it to the number that `stat -c %g /dev/dri/renderD128` prints}"
