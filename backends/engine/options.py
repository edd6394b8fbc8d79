"""The command line, in llama-server's spellings and with its layout of `--help`."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# The values are those of llama.cpp's enums.
CACHE_TYPES = {
    "f32": 0,
    "f16": 1,
    "bf16": 30,
    "q8_0": 8,
    "q4_0": 2,
    "q4_1": 3,
    "iq4_nl": 20,
    "q5_0": 6,
    "q5_1": 7,
}
LOAD_MODES = {"auto": -1, "none": 0, "mmap": 1, "mlock": 2, "mmap+mlock": 3, "dio": 4}
SPLIT_MODES = {"none": 0, "layer": 1, "row": 2, "tensor": 3}
TOGGLES = {"auto": -1, "-1": -1} | dict.fromkeys(("off", "false", "disabled", "0"), 0)
TOGGLES |= dict.fromkeys(("on", "true", "enabled", "1"), 1)


class Option(NamedTuple):
    names: str
    """The last positive one names the attribute."""
    hint: str
    """Empty for a switch."""
    about: str
    default: object = None
    read: Callable[[str], Any] = str


def _one_of(values: dict[str, Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        if text not in values:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(values)}")
        return values[text]

    return read


def layers(text: str) -> int:
    return -1 if text in ("auto", "all") else int(text)


def shares(text: str) -> list[float]:
    return [float(share) for share in text.replace("/", ",").split(",")]


OPTIONS = (
    Option("-h --help", "", "print this and exit", False),
    Option("--version", "", "print the version of llama-cpp-python and exit", False),
    Option("--list-devices", "", "print the available devices and exit", False),
    Option("-m --model", "FNAME", "the GGUF file"),
    Option("-c --ctx-size", "N", "size of the context (default: 0, the model's own)", 0, int),
    Option(
        "-n --predict --n-predict", "N", "most tokens to generate (default: -1, no limit)", -1, int
    ),
    Option(
        "-t --threads", "N", "threads for generation (default: half of the logical cores)", -1, int
    ),
    Option("-tb --threads-batch", "N", "threads for the prompt (default: as --threads)", -1, int),
    Option("-b --batch-size", "N", "logical batch size (default: 2048)", 2048, int),
    Option("-ub --ubatch-size", "N", "physical batch size (default: 512)", 512, int),
    Option(
        "-ngl --gpu-layers --n-gpu-layers",
        "N",
        "layers to keep on the GPU (default: all)",
        -1,
        layers,
    ),
    Option("-dev --device", "<dev1,dev2,..>", "devices to offload to, or none (default: all)"),
    Option("-mg --main-gpu", "INDEX", "the GPU for --split-mode none (default: 0)", 0, int),
    Option(
        "-sm --split-mode",
        "{none,layer,row,tensor}",
        "how GPUs share the model",
        "layer",
        _one_of(SPLIT_MODES),
    ),
    Option("-ts --tensor-split", "N0,N1,N2,...", "each GPU's share of the model", None, shares),
    Option(
        "-fa --flash-attn",
        "[on|off|auto]",
        "use Flash Attention (default: auto)",
        "auto",
        _one_of(TOGGLES),
    ),
    Option(
        "-ctk --cache-type-k",
        "TYPE",
        "data type of the K cache (default: f16)",
        "f16",
        _one_of(CACHE_TYPES),
    ),
    Option(
        "-ctv --cache-type-v",
        "TYPE",
        "data type of the V cache (default: f16)",
        "f16",
        _one_of(CACHE_TYPES),
    ),
    Option(
        "-kvo --kv-offload -nkvo --no-kv-offload",
        "",
        "keep the KV cache on the GPU (default: yes)",
        True,
    ),
    Option("--swa-full", "", "give sliding-window layers a full-size cache", False),
    Option("--mmap --no-mmap", "", "map the model into memory (default: yes)", True),
    Option("--mlock", "", "keep the model from being swapped out", False),
    Option("-lm --load-mode", "MODE", "overrides --mmap and --mlock", None, _one_of(LOAD_MODES)),
    Option("--host", "HOST", "address to listen on (default: 127.0.0.1)", "127.0.0.1"),
    Option("--port", "PORT", "port to listen on (default: 8080)", 8080, int),
)


def help_text() -> str:
    heads = (f"{', '.join(option.names.split())} {option.hint}" for option in OPTIONS)
    return "\n".join(
        f"{head:<38}  {option.about}" for head, option in zip(heads, OPTIONS, strict=True)
    )


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        usage="%(prog)s --model FNAME [flags]", add_help=False, allow_abbrev=False
    )
    for option in OPTIONS:
        names = option.names.split()
        negatives = [name for name in names if name.startswith(("--no-", "-nkvo"))]
        positives = [name for name in names if name not in negatives]
        dest = positives[-1].lstrip("-").replace("-", "_")
        if option.hint:
            parser.add_argument(*names, dest=dest, default=option.default, type=option.read)
            continue
        parser.add_argument(*positives, dest=dest, default=option.default, action="store_true")
        if negatives:
            parser.add_argument(*negatives, dest=dest, action="store_false")
    return parser.parse_args(argv)
