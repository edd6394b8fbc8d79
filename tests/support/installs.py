"""Scripts that stand in for builds of llama-server, and list the devices of a GPU build."""

CUDA = "CUDA0: NVIDIA GeForce RTX 4090 (24000 MiB, 23000 MiB free)"
VULKAN = "Vulkan0: AMD Radeon RX 7800 XT (16000 MiB, 15000 MiB free)"
SOFTWARE = "Vulkan0: llvmpipe (LLVM 15.0.6, 256 bits) (16000 MiB, 15000 MiB free)"


def listing(*devices):
    return "#!/bin/sh\n" + "".join(f"echo '  {device}'\n" for device in devices)


def program(path, *devices):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(listing(*devices))
    path.chmod(0o755)
    return str(path)


def installed(folder, name, *devices):
    path = program(folder / "llama.cpp" / name / "bin/llama-server", *devices)
    (folder / "llama.cpp" / name / ".finished").touch()
    return path
