"""A llama-server that pretends to have CUDA cards, and runs the real one on the CPU.

It lists devices, measures and logs in the formats of build 12651, and fits a model as that build
does: first the context, then the layers. A model's name ends in its GiB, as in `a-8.gguf`.
"""

import json
import os
import sys
from itertools import pairwise
from pathlib import Path

MIB = 1 << 20
CARD, CARD_MIB = "NVIDIA GeForce RTX 4090", 24576
LAYERS, TRAINED, TOKENS_PER_MIB = 41, 131072, 16
MARGIN, DRIVER = 1024, 256


def install(folder, real, cards=1):
    """The program. Files beside it say what other programs hold, and that the driver is broken."""
    path = folder / "llama-server"
    path.write_text(
        f'#!/bin/sh\nexec "{sys.executable}" -IS "{__file__}" "{folder}" "{real}" {cards} "$@"\n'
    )
    path.chmod(0o755)
    return str(path)


def free_mib(folder, card):
    taken = 0
    for record in folder.glob("*.held"):
        if record.stem == "others" or Path("/proc", record.stem).exists():
            taken += json.loads(record.read_text()).get(card, 0)
    return CARD_MIB - taken


def measure(cards, weights, context):
    share = {"model": weights * MIB, "context": context * MIB // TOKENS_PER_MIB, "compute": 0}
    share = {part: size // len(cards) for part, size in share.items()}
    rows = [{"kind": "device", "name": card, **share} for card in cards]
    rows.append({"kind": "host", "name": "Host", "model": MIB, "context": 0, "compute": 0})
    sizes = {"n_ctx": context, "devices": rows}
    payload = {"result": "measured", "n_ctx_train": TRAINED, "min": sizes, "max": sizes}
    print("cmd_child_to_router:state:" + json.dumps({"state": "measuring", "payload": payload}))


def load(folder, cards, weights, options):
    """The log's lines and the context."""
    room = sum(max(free_mib(folder, card) - MARGIN - DRIVER, 0) for card in cards)
    fitting = max((room - weights) * TOKENS_PER_MIB // 256 * 256, int(options.get("fit-ctx", 4096)))
    context = int(options.get("ctx-size") or min(fitting, TRAINED))
    size = weights + context // TOKENS_PER_MIB
    layers = int(options.get("n-gpu-layers") or min(LAYERS * room // size, LAYERS))
    lines = ["load_tensors: loading model tensors, this can take a while... (load_mode = mmap)"]
    lines.append("load_tensors:   CPU_Mapped model buffer size =     1.00 MiB")
    if (folder / "broken").exists():
        return ["ggml_cuda_init: failed to initialize CUDA: unknown error", *lines], context
    lines.append(f"load_tensors: offloaded {layers}/{LAYERS} layers to GPU")
    part = size * layers // LAYERS // len(cards)
    lines += [f"load_tensors: {card:>12} model buffer size = {part:8.2f} MiB" for card in cards]
    draft = folder / f"{os.getpid()}.draft"
    draft.write_text(json.dumps(dict.fromkeys(cards, part + DRIVER)))
    draft.rename(draft.with_suffix(".held"))
    return lines, context


def main(folder, real, count, *words):
    folder, cards = Path(folder), [f"CUDA{index}" for index in range(int(count))]
    if {"--help", "--version", os.devnull} & set(words):
        print("--models-memory-margin N                for router server", flush=True)
        os.execv(real, [real, *words])
    if "--list-devices" in words:
        print("Available devices:")
        for card in cards:
            print(f"  {card}: {CARD} ({CARD_MIB} MiB, {free_mib(folder, card)} MiB free)")
        return
    options = {word[2:]: value for word, value in pairwise(words)}
    cards = options["device"].split(",") if "device" in options else cards
    weights = int(Path(options["model"]).stem.rpartition("-")[2]) * 1024
    if os.environ.get("LLAMA_SERVER_CHILD_ROLE") == "measure":
        measure(cards, weights, int(options["ctx-size"]))
        return
    lines, context = load(folder, cards, weights, options)
    if options.get("log-verbosity") == "4":
        print("srv    load_model: loading model", *lines, sep="\n", flush=True)
    words = ["none" if word == options.get("device") else word for word in words]
    os.execv(real, [real, *words, "--ctx-size", str(context), "--log-disable"])


if __name__ == "__main__":
    main(*sys.argv[1:])
