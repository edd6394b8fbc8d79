services:
  gateway:
    devices: ["/dev/dri:/dev/dri"]
    # The group that owns /dev/dri/renderD* has a different number on each host.
    group_add: ["${RENDER_GID:-video}"]
