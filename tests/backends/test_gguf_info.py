import random

import gguf
import pytest

from backends.errors import BackendError
from backends.gguf.info import read_info

V = gguf.GGUFValueType
T = gguf.TokenType


def write(path, tokens=(), types=(), fields=(), order=gguf.GGUFEndian.LITTLE):
    writer = gguf.GGUFWriter(path, "llama", endianess=order)
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(types))
    for field in fields:
        writer.add_key_value(*field)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def text(rng):
    return "".join(rng.choices("ab <|>\n\0é｜😀", k=rng.randrange(1, 12)))


def scalar(rng, kind):
    if kind == V.STRING:
        return text(rng)
    if kind == V.BOOL:
        return rng.random() < 0.5
    if kind in (V.FLOAT32, V.FLOAT64):
        return rng.randrange(-999, 999) / 8
    bits = int(kind.name.partition("INT")[2])
    return rng.getrandbits(bits) - (0 if kind.name.startswith("U") else 1 << bits - 1)


@pytest.mark.parametrize("seed", range(40))
def test_reads_what_gguf_writes(tmp_path, seed):
    rng = random.Random(seed)
    fields = []
    for index in range(20):
        kind = rng.choice([kind for kind in V if kind != V.ARRAY])
        length = rng.choice([0, 0, 1, 256, 257])
        if length:
            fields.append(
                (f"key.{index}", [scalar(rng, kind) for _ in range(length)], V.ARRAY, kind)
            )
        else:
            fields.append((f"key.{index}", scalar(rng, kind), kind))
    tokens = [f"{text(rng)}{index}" for index in range(rng.randrange(1, 600))]
    types = rng.choices(list(T), k=len(tokens))
    eos = rng.randrange(len(tokens))
    special = [
        ("tokenizer.ggml.eos_token_id", eos, V.UINT32),
        ("tokenizer.chat_template.tool_use", "t", V.STRING),
    ]
    path = write(
        tmp_path / "m.gguf", tokens, types, fields + special, rng.choice(list(gguf.GGUFEndian))
    )

    info = read_info(path)

    short = {
        key: value for key, value, *_ in fields if not isinstance(value, list) or len(value) <= 256
    }
    assert {key: value for key, value in info.metadata.items() if key.startswith("key.")} == short
    assert info.control_tokens == {
        t: i for i, t in enumerate(tokens) if types[i] in (T.CONTROL, T.UNKNOWN)
    }
    assert info.user_tokens == {t: i for i, t in enumerate(tokens) if types[i] == T.USER_DEFINED}
    assert info.end_tokens == {tokens[eos]: eos}
    assert (info.bos, info.eos, info.chat_template, info.tool_template) == (
        "",
        tokens[eos],
        "",
        "t",
    )
    assert info.size == path.stat().st_size


def test_damage_is_an_error_and_never_a_crash(tmp_path):
    fields = [("merges", ["a b"] * 257, V.ARRAY)]
    whole = write(tmp_path / "m.gguf", ["a", "<eos>"], [1, 3], fields).read_bytes()
    for length in [*range(300), len(whole) - 1]:
        path = tmp_path / f"cut{length}.gguf"
        path.write_bytes(whole[:length])
        with pytest.raises(BackendError, match="download it again"):
            read_info(path)
    for at in range(300):
        path = tmp_path / f"flip{at}.gguf"
        path.write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
        try:
            read_info(path)
        except BackendError as error:
            assert path.name in str(error)


def test_follows_llama_cpp_on_end_tokens(tmp_path):
    plain = read_info(
        write(tmp_path / "a.gguf", ["<|end|>", "<|im_end|>", "<|file_sep|>"], [3, 1, 3])
    )
    assert (
        plain.end_tokens
        == plain.control_tokens
        == {"<|end|>": 0, "<|im_end|>": 1, "<|file_sep|>": 2}
    )
    harmony = read_info(
        write(tmp_path / "b.gguf", ["<|end|>", "<|call|>", "<|return|>", "<|start|>"], [3] * 4)
    )
    assert harmony.end_tokens == {"<|call|>": 1, "<|return|>": 2}
    assert harmony.user_tokens == {"<|end|>": 0, "<|start|>": 3}


def test_counts_every_shard_and_names_a_missing_one(tmp_path):
    first = write(tmp_path / "m-00001-of-00002.gguf")
    with pytest.raises(BackendError, match="m-00002-of-00002"):
        read_info(first)
    (tmp_path / "m-00002-of-00002.gguf").write_bytes(b"12345")
    assert read_info(first).size == first.stat().st_size + 5


def test_is_cached_until_the_file_changes(tmp_path):
    path = write(tmp_path / "m.gguf")
    assert read_info(path) is read_info(str(path))
    write(path, fields=[("tokenizer.chat_template", "new", V.STRING)])
    assert read_info(path).chat_template == "new"
