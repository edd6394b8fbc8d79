"""Converts a checkpoint from safetensors to GGUF, without torch."""

import json
import sys
from contextlib import closing, suppress
from pathlib import Path

import gguf
import numpy as np

from backends.cache import Cache, locked
from backends.errors import BackendError
from backends.gguf.whole import require_whole
from backends.hub.convert_architectures import (
    ARCHITECTURES,
    NEVER_SUPPORTED,
    Architecture,
    Config,
    rope_settings,
)
from backends.hub.convert_tensors import Tensor, UnknownTensor, head_counts, list_tensors
from backends.hub.convert_vocab import pre_tokenizer, write_vocab
from backends.hub.repo import Repo
from backends.job import Progress

_USE_GGUF = "point `hf-repo` at a GGUF repository of this model"
_FILE_TYPES = {"Q8_0": gguf.LlamaFileType.MOSTLY_Q8_0, "F16": gguf.LlamaFileType.MOSTLY_F16}
_OPTIONAL_FILES = ("tokenizer_config.json", "chat_template.jinja", "generation_config.json")
# By the keys of generation_config.json. llama-server takes these as the model's defaults.
_SAMPLING = {
    "temperature": "add_sampling_temp",
    "top_k": "add_sampling_top_k",
    "top_p": "add_sampling_top_p",
    "min_p": "add_sampling_min_p",
    "repetition_penalty": "add_sampling_penalty_repeat",
}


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
    config_path = repo.download("config.json")
    target = (
        cache.folder
        / "models"
        / f"{repo.name.replace('/', '--')}-{config_path.parent.name[:12]}-{quant}.gguf"
    )
    with locked(target):
        with suppress(BackendError):  # A missing or truncated file is made again.
            require_whole(str(target), wait=False)
            return target
        partial = target.with_suffix(".partial")
        try:
            _convert(repo, config_path, weights, quant, partial)
            partial.replace(target)
        except UnknownTensor as error:
            raise BackendError(f"its tensor {error}; {_USE_GGUF}") from error
        finally:
            partial.unlink(missing_ok=True)
    return target


def _convert(repo: Repo, config_path: Path, weights: list[str], quant: str, target: Path) -> None:
    # Everything that can refuse the model runs before the large download.
    config = json.loads(config_path.read_bytes())
    try:
        architecture = _architecture_of(config)
        writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture.arch])
        _write_shape(writer, architecture, config)
    except KeyError as error:
        raise BackendError(f"its config.json has no {error}; {_USE_GGUF}") from error
    tokenizer = json.loads(repo.download("tokenizer.json").read_bytes())
    if pre_tokenizer(tokenizer) is None:
        raise BackendError(
            f"it has only safetensors, with a tokenizer that cannot be converted here; {_USE_GGUF}"
        )
    optional = {name: repo.download(name) for name in _OPTIONAL_FILES if name in repo.files}
    writer.add_name(repo.name.rpartition("/")[2])
    writer.add_file_type(_FILE_TYPES[quant])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    write_vocab(writer, tokenizer, config_path.parent, config["vocab_size"])
    if generation := optional.get("generation_config.json"):
        _write_sampling(writer, json.loads(generation.read_bytes()))

    files = [repo.download(name) for name in weights]
    print(f"Converting {repo.name} to {quant}", file=sys.stderr)
    tensors = list_tensors(files, architecture, config, gguf.GGMLQuantizationType[quant])
    with closing(writer):
        _write_file(writer, list(tensors))


def _architecture_of(config: Config) -> Architecture:
    name = ", ".join(config.get("architectures") or ["an unnamed architecture"])
    if name not in ARCHITECTURES:
        raise BackendError(
            f"it has only safetensors of {name}, and only {', '.join(ARCHITECTURES)} convert; "
            f"{_USE_GGUF}"
        )
    architecture = ARCHITECTURES[name]
    for feature, is_used in {**NEVER_SUPPORTED, **architecture.unsupported}.items():
        if is_used(config):
            raise BackendError(
                f"it has only safetensors, with {feature}, which cannot be converted here; "
                f"{_USE_GGUF}"
            )
    return architecture


def _write_shape(writer: gguf.GGUFWriter, architecture: Architecture, config: Config) -> None:
    heads, kv_heads = head_counts(config)
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config[architecture.feed_forward])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(
        float(config.get("rope_theta") or rope_settings(config).get("rope_theta", 10000))
    )
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    for key, source in architecture.scales.items():
        writer.add_float32(key.format(arch=writer.arch), config[source])


def _write_sampling(writer: gguf.GGUFWriter, generation: Config) -> None:
    for key, method in _SAMPLING.items():
        if generation.get(key) is not None:
            getattr(writer, method)(generation[key])


def _write_file(writer: gguf.GGUFWriter, tensors: list[Tensor]) -> None:
    """The index is written first, so that only one tensor is in memory at a time."""
    for tensor in tensors:
        writer.add_tensor_info(
            tensor.name, tensor.shape, np.dtype(np.float32), tensor.size, tensor.kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    progress = Progress("converting", sum(tensor.size for tensor in tensors))
    for tensor in tensors:
        writer.write_tensor_data(tensor.converted())
        progress.add(tensor.size)
