"""Tiny models with random weights whose state cannot simply be rewound."""

import gguf
import numpy as np

from tests.support.scripted_gguf import byte_alphabet

WIDTH, INNER, STATE, RANK, KERNEL = 32, 64, 16, 2, 4
SQUARE = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
NORMS = ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
LAYERS = {
    "gemma2": {f"{name}.weight": (WIDTH, WIDTH) for name in SQUARE}
    | {f"{name}.weight": (WIDTH,) for name in NORMS},
    "mamba": {
        "attn_norm.weight": (WIDTH,),
        "ssm_in.weight": (2 * INNER, WIDTH),
        "ssm_conv1d.weight": (INNER, KERNEL),
        "ssm_conv1d.bias": (INNER,),
        "ssm_x.weight": (RANK + 2 * STATE, INNER),
        "ssm_dt.weight": (INNER, RANK),
        "ssm_dt.bias": (INNER,),
        "ssm_a": (INNER, STATE),
        "ssm_d": (INNER,),
        "ssm_out.weight": (WIDTH, INNER),
    },
}


def write_forgetful_gguf(path, architecture):
    alphabet = byte_alphabet()
    tokens = [*alphabet, alphabet[0] * 2, "<s>", "</s>"]
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(2)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_feed_forward_length(0 if architecture == "mamba" else WIDTH)
    writer.add_head_count(0 if architecture == "mamba" else 1)
    if architecture == "mamba":
        writer.add_ssm_conv_kernel(KERNEL)
        writer.add_ssm_inner_size(INNER)
        writer.add_ssm_state_size(STATE)
        writer.add_ssm_time_step_rank(RANK)
    else:
        writer.add_sliding_window(32)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.NORMAL] * 257 + [gguf.TokenType.CONTROL] * 2)
    writer.add_token_merges([f"{alphabet[0]} {alphabet[0]}"])
    writer.add_bos_token_id(257)
    writer.add_eos_token_id(258)
    writer.add_add_bos_token(True)
    shapes = {"token_embd.weight": (len(tokens), WIDTH), "output_norm.weight": (WIDTH,)}
    shapes |= {
        f"blk.{layer}.{name}": shape
        for layer in range(2)
        for name, shape in LAYERS[architecture].items()
    }
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = np.ones(shape) if "norm" in name else random.normal(0, 0.2, shape)
        writer.add_tensor(
            name, (-abs(weights) / 10 if name.endswith("ssm_a") else weights).astype(np.float32)
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
