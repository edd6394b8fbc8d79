"""Converts a Llama checkpoint from safetensors to GGUF, without torch."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from backends.cache import Cache, locked
from backends.errors import BackendError
from backends.gguf.whole import require_whole
from backends.hub.convert_vocab import pre_tokenizer, write_vocab
from backends.hub.repo import Repo
from backends.job import Progress

_USE_GGUF = "point `hf-repo` at a GGUF repository of this model"
_FILE_TYPES = {"Q8_0": gguf.LlamaFileType.MOSTLY_Q8_0, "F16": gguf.LlamaFileType.MOSTLY_F16}
_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


def converted(cache: Cache, repo: Repo, quant: str) -> Path:
    """The repository's model as a GGUF in the cache, made on first use."""
    quant = quant or "Q8_0"
    weights = [
        name for name in repo.files if name.startswith("model") and name.endswith(".safetensors")
    ]
    if not weights or not {"config.json", "tokenizer.json"} <= set(repo.files):
        raise BackendError(
            f"it has neither GGUF files nor safetensors with a tokenizer.json; {_USE_GGUF}"
        )
    if quant not in _FILE_TYPES:
        raise BackendError(
            f"it has only safetensors, which convert to Q8_0 or F16 and not {quant}; {_USE_GGUF}"
        )

    # Everything that can refuse the model runs before the large download.
    config_path = repo.download("config.json")
    target = (
        cache.folder
        / "models"
        / f"{repo.name.replace('/', '--')}-{config_path.parent.name[:12]}-{quant}.gguf"
    )
    config = json.loads(config_path.read_bytes())
    _check(config)
    tokenizer = json.loads(repo.download("tokenizer.json").read_bytes())
    if pre_tokenizer(tokenizer) is None:
        raise BackendError(
            f"it has only safetensors, with a tokenizer that cannot be converted here; {_USE_GGUF}"
        )
    for name in ("tokenizer_config.json", "chat_template.jinja"):
        if name in repo.files:
            repo.download(name)

    with locked(target):
        with suppress(BackendError):  # A missing or truncated file is made again.
            require_whole(str(target), wait=False)
            return target
        files = [repo.download(name) for name in weights]
        print(f"Converting {repo.name} to {quant}", file=sys.stderr)
        partial = target.with_suffix(".partial")
        # The temporary file keeps one tensor in memory at a time.
        writer = gguf.GGUFWriter(partial, "llama", use_temp_file=True)
        try:
            writer.add_name(repo.name.rpartition("/")[2])
            writer.add_file_type(_FILE_TYPES[quant])
            writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
            _write_shape(writer, config)
            write_vocab(writer, tokenizer, config_path.parent, config["vocab_size"])
            _write_tensors(writer, files, config, gguf.GGMLQuantizationType[quant])
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    return target


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    return config.get("rope_scaling") or config.get("rope_parameters") or {}


def _check(config: dict[str, Any]) -> None:
    if config.get("architectures") != ["LlamaForCausalLM"]:
        found = ", ".join(config.get("architectures") or ["an unnamed architecture"])
        raise BackendError(
            f"it has only safetensors of {found}, and only LlamaForCausalLM converts; {_USE_GGUF}"
        )
    rope = _rope(config)
    unsupported = {
        "RoPE scaling": rope.get("rope_type", rope.get("type", "default")) != "default",
        "quantised weights": config.get("quantization_config"),
        "an activation other than SiLU": config.get("hidden_act", "silu") != "silu",
    }
    for feature, used in unsupported.items():
        if used:
            raise BackendError(
                f"it has only safetensors, with {feature}, which cannot be converted here; "
                f"{_USE_GGUF}"
            )


def _heads(config: dict[str, Any]) -> tuple[int, int]:
    heads = config["num_attention_heads"]
    return heads, config.get("num_key_value_heads") or heads


def _write_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    heads, kv_heads = _heads(config)
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(
        float(config.get("rope_theta") or _rope(config).get("rope_theta", 10000))
    )
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _write_tensors(
    writer: gguf.GGUFWriter,
    files: list[Path],
    config: dict[str, Any],
    quant: gguf.GGMLQuantizationType,
) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = dict(zip(("q_proj", "k_proj"), _heads(config), strict=True))
    tensors = {
        name: each for file in files for name, each in SafetensorsLocal(file).tensors.items()
    }
    progress = Progress("converting", sum(tensor.data_range.size for tensor in tensors.values()))
    for source, tensor in tensors.items():
        progress.add(tensor.data_range.size)
        if source.endswith("rotary_emb.inv_freq"):
            continue
        name = names.get_name(source, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise BackendError(f"its tensor {source} is not part of a Llama model; {_USE_GGUF}")
        values = _as_float32(source, tensor)
        if heads := rotated.get(source.split(".")[-2]):
            # Hugging Face rotates the two halves of a head against each other; llama.cpp
            # rotates adjacent rows.
            values = (
                values.reshape(heads, 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
            )
        if values.ndim == 1:
            kind = gguf.GGMLQuantizationType.F32
        else:
            fits = values.shape[-1] % gguf.GGML_QUANT_SIZES[quant][0] == 0
            kind = quant if fits else gguf.GGMLQuantizationType.F16
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)


def _as_float32(name: str, tensor: LocalTensor) -> NDArray[np.float32]:
    if tensor.dtype not in _DTYPES:
        raise BackendError(
            f"its tensor {name} is {tensor.dtype}, which does not convert; {_USE_GGUF}"
        )
    values = np.asarray(tensor.mmap_bytes()).view(_DTYPES[tensor.dtype]).reshape(tensor.shape)
    if tensor.dtype == "BF16":
        # numpy has no bfloat16, which is the upper half of a float32.
        values = (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32, copy=False)
