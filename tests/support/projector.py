"""The least that makes a scripted model see: a tiny random projector, and a picture for it."""

import struct

import gguf
import numpy as np

SIDE, PATCH, WIDTH = 32, 4, 32


def write_projector(model):
    """A Gemma 3 projector beside `model`. It turns any image into four tokens."""
    reader = gguf.GGUFReader(model)
    architecture = reader.get_field("general.architecture").contents()
    text_width = reader.get_field(f"{architecture}.embedding_length").contents()
    path = model.with_name(f"mmproj-{model.name}")
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_string("clip.projector_type", "gemma3")
    sizes = {
        "image_size": SIDE,
        "patch_size": PATCH,
        "embedding_length": WIDTH,
        "feed_forward_length": WIDTH,
        "projection_dim": text_width,
        "block_count": 1,
        "attention.head_count": 1,
    }
    for name, size in sizes.items():
        writer.add_uint32(f"clip.vision.{name}", size)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    for name in ("image_mean", "image_std"):
        writer.add_array(f"clip.vision.{name}", [0.5] * 3)
    layers = ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down")
    shapes = {
        "v.patch_embd": (WIDTH, 3, PATCH, PATCH),
        "v.position_embd": ((SIDE // PATCH) ** 2, WIDTH),
        **{f"v.blk.0.{name}": (WIDTH, WIDTH) for name in layers},
        **dict.fromkeys(("v.blk.0.ln1", "v.blk.0.ln2", "mm.soft_emb_norm"), (WIDTH,)),
        "mm.input_projection": (WIDTH, text_width),
    }
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.1, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def picture():
    """A grey BMP file."""
    pixels = b"\x80" * (3 * SIDE * SIDE)
    return (
        struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, SIDE, SIDE, 1, 24) + pixels
    )
