"""Which GPU builds could work here, judged before any is downloaded."""

from pathlib import Path

# By PCI id: AMD, NVIDIA, Intel. Other render nodes are mostly virtual displays.
_GPU_VENDORS = ("0x1002", "0x10de", "0x8086")
_NVIDIA_FILES = ("proc/driver/nvidia/version", "dev/nvidiactl", "usr/lib/wsl/lib/libcuda.so.1")
_ROCM_FILES = (
    "opt/rocm*/lib/libhipblas.so*",
    "usr/lib*/libhipblas.so*",
    "usr/lib/*/libhipblas.so*",
)
_ICD_FOLDERS = ("usr/share/vulkan/icd.d", "usr/local/share/vulkan/icd.d", "etc/vulkan/icd.d")
_ICD_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES")

ADVICE = {
    "cuda": "install the NVIDIA driver (in a container, pass `--gpus all`)",
    "rocm": "install AMD's ROCm (in a container, pass `--device /dev/kfd --device /dev/dri`)",
    "vulkan": (
        "install the GPU's Vulkan driver, such as mesa-vulkan-drivers "
        "(in a container, pass `--device /dev/dri`)"
    ),
}


def gpu_backends(root: Path = Path("/")) -> list[str]:
    """The backends for which there is both a real GPU and a driver, best first."""
    nvidia = any((root / file).exists() for file in _NVIDIA_FILES)
    cards = nvidia or any(_is_gpu(root, node.name) for node in root.glob("dev/dri/renderD*"))
    usable = {
        "cuda": nvidia,
        # llama.cpp's archive brings the CUDA runtime, but not ROCm's.
        "rocm": (root / "dev/kfd").exists() and any(any(root.glob(path)) for path in _ROCM_FILES),
        "vulkan": cards and _has_vulkan_driver(root),
    }
    return [backend for backend, present in usable.items() if present]


def has_driver(backend: str, env: dict[str, str], root: Path = Path("/")) -> bool:
    """Whether a build that was asked for by name might list a device, even a software one."""
    if backend in gpu_backends(root):
        return True
    # llama.cpp shows a software device only when the mask names it.
    masked = "GGML_VK_VISIBLE_DEVICES" in env and _has_vulkan_driver(root)
    return backend == "vulkan" and (masked or any(name in env for name in _ICD_VARIABLES))


def _has_vulkan_driver(root: Path) -> bool:
    return any(any(root.glob(f"{folder}/*.json")) for folder in _ICD_FOLDERS)


def _is_gpu(root: Path, node: str) -> bool:
    try:
        return (root / "sys/class/drm" / node / "device/vendor").read_text().strip() in _GPU_VENDORS
    except OSError:
        return False
