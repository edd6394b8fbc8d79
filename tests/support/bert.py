"""Real embedding and reranking models, converted from safetensors once into the user's cache."""

import json
import os
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

from tests.support.cache import cache

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
HEAD = {"pooler.dense": "cls", "classifier": "cls.output"}


def bert_gguf(repo):
    path = cache().folder / "test-models" / f"{repo.partition('/')[2]}-F32.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        source = Path(
            snapshot_download(
                repo, allow_patterns=["config.json", "vocab.txt", "model.safetensors"]
            )
        )
        scratch = path.with_suffix(f".{os.getpid()}")
        _convert(source, scratch, ranks=repo == RERANKER)
        scratch.replace(path)
    return path


def _convert(source, path, ranks):
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.RANK if ranks else gguf.PoolingType.MEAN)
    writer.add_token_type_count(config["type_vocab_size"])
    _add_vocabulary(writer, (source / "vocab.txt").read_text("utf-8").rstrip("\n").split("\n"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in _tensors(source / "model.safetensors"):
        stem, _, kind = name.removeprefix("bert.").rpartition(".")
        if stem not in HEAD or ranks:
            writer.add_tensor(f"{HEAD.get(stem) or names.get_name(stem)}.{kind}", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer, words):
    """llama.cpp marks the start of a word, where WordPiece marks its continuation."""
    writer.add_tokenizer_model("bert")
    writer.add_token_list(
        [w if w in SPECIAL else w[2:] if w.startswith("##") else f"▁{w}" for w in words]
    )
    writer.add_token_types(
        [gguf.TokenType.CONTROL if w in SPECIAL else gguf.TokenType.NORMAL for w in words]
    )
    writer.add_bos_token_id(words.index("[CLS]"))
    writer.add_eos_token_id(words.index("[SEP]"))
    writer.add_sep_token_id(words.index("[SEP]"))


def _tensors(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        if entry.get("dtype") == "F32":
            first, last = entry["data_offsets"]
            yield (
                name,
                np.frombuffer(data[start + first : start + last], np.float32).reshape(
                    entry["shape"]
                ),
            )
