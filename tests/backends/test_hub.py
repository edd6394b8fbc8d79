"""The real huggingface-hub client against a hub on the loopback interface."""

import hashlib
import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from backends.errors import BackendError
from backends.hub.fetch import fetch_files
from backends.hub.select import pick_model, pick_projector
from backends.job import cancel_jobs
from tests.support.cache import cache
from tests.support.hub import local_hub
from tests.support.servers import wait_until

SHARDS = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
NAMES = [
    "m-BF16.gguf",
    "m-F16.gguf",
    "m-Q4_K_M.gguf",
    "m-UD-Q6_K_XL.gguf",
    "mmproj-F32.gguf",
    "mmproj-F16.gguf",
]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hf/hub"))
    monkeypatch.setenv("LLAMA_GATEWAY_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    with local_hub({name: name.encode() for name in NAMES + SHARDS}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


@pytest.mark.parametrize(
    ("quant", "file", "expected"),
    [
        ("", "", ["m-Q4_K_M.gguf"]),
        ("f16", "", ["m-F16.gguf"]),
        ("UD-Q6_K_XL", "", ["m-UD-Q6_K_XL.gguf"]),
        ("Q8_0", "", SHARDS),
        ("F16", SHARDS[1], SHARDS),
    ],
)
def test_picks_the_model(quant, file, expected):
    assert pick_model(NAMES + SHARDS, quant, file) == expected


@pytest.mark.parametrize(
    ("quant", "message"), [("Q6_K", "m-Q4_K_M"), ("F32", "no F32"), ("Q8_0", "00002-of")]
)
def test_says_what_is_missing(quant, message):
    with pytest.raises(BackendError, match=message):
        pick_model(NAMES + SHARDS[:1], quant, "")


def test_picks_the_nearest_projector():
    assert pick_projector([*NAMES, "other/mmproj-Q8_0.gguf"], SHARDS[0]) == "mmproj-F16.gguf"
    assert pick_projector([*NAMES, "Q8_0/mmproj-F32.gguf"], SHARDS[0]) == "Q8_0/mmproj-F32.gguf"


def test_leaves_local_models_alone():
    assert fetch_files(cache(), {"model": "a.gguf"}) == {"model": "a.gguf"}


def test_fetches_a_split_model_once(hub):
    options = {"hf-repo": "org/m:q8_0", "hf-token": "secret", "ctx-size": "64"}
    local = fetch_files(cache(), options)
    assert set(local) == {"model", "mmproj", "ctx-size"}
    assert Path(local["model"]).read_text() == SHARDS[0]
    assert Path(local["mmproj"]).read_text() == "mmproj-F16.gguf"
    second = Path(local["model"].replace("00001-of", "00002-of"))
    assert second.read_text() == SHARDS[1]
    assert {headers["Authorization"] for _, path, headers in hub.requests if "org/m" in path} == {
        "Bearer secret"
    }

    hub.requests.clear()
    assert fetch_files(cache(), options) == local
    assert (
        fetch_files(cache(), {"hf-repo": "org/m", "offline": "true", "mmproj": "own"})["mmproj"]
        == "own"
    )
    assert not hub.requests

    second.resolve().write_text("cut")
    assert fetch_files(cache(), options) == local
    assert second.read_text() == SHARDS[1]


def test_a_file_that_the_user_put_in_place_of_a_download_is_not_deleted(hub):
    options = {"hf-repo": "org/m:Q4_K_M", "mmproj-auto": "false"}
    model = Path(fetch_files(cache(), options)["model"])
    model.resolve().unlink()
    model.unlink()
    model.write_text("The user's own edit of the model.")
    with pytest.raises(BackendError, match="differs from the repository's file"):
        fetch_files(cache(), options)
    assert model.read_text() == "The user's own edit of the model."


def test_an_interrupted_split_is_incomplete_and_resumes(hub, tmp_path):
    hub.files[SHARDS[1]] = random.Random(0).randbytes(12 << 20)
    hub.stall = SHARDS[1]
    options = {"hf-repo": "org/m:Q8_0", "mmproj-auto": "false"}
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(fetch_files, cache(), options)
        blob = hashlib.sha256(hub.files[SHARDS[1]]).hexdigest()
        partial = tmp_path / "hf/hub/models--org--m/blobs" / f"{blob}.resume.incomplete"
        wait_until(lambda: fetching.done() or (partial.exists() and partial.stat().st_size))
        cancel_jobs()
        assert isinstance(fetching.exception(), BackendError)
    with pytest.raises(BackendError, match="incomplete"):
        fetch_files(cache(), options | {"offline": "true"})

    hub.stall = None
    hub.requests.clear()
    local = fetch_files(cache(), options)
    assert "mmproj" not in local
    assert Path(local["model"].replace("00001-of", "00002-of")).read_bytes() == hub.files[SHARDS[1]]
    (download,) = [
        headers for method, path, headers in hub.requests if method == "GET" and "/resolve/" in path
    ]
    assert int(download["Range"][6:-1]) > 0


def test_discards_a_damaged_download(hub, tmp_path):
    hub.damage = "m-F16.gguf"
    with pytest.raises(BackendError, match="damaged"):
        fetch_files(cache(), {"hf-repo": "org/m", "hf-file": "m-F16.gguf", "mmproj-auto": "false"})
    assert not list(tmp_path.glob("hf/hub/*/blobs/*"))


def test_names_an_unknown_repository(hub):
    with pytest.raises(BackendError, match=r"org/typo.*check the name"):
        fetch_files(cache(), {"hf-repo": "org/typo"})


def test_refuses_another_architecture_before_its_weights(hub):
    config = json.dumps({"architectures": ["GPT2LMHeadModel"]}).encode()
    hub.files = {"config.json": config, "tokenizer.json": b"{}", "model.safetensors": b"x"}
    with pytest.raises(BackendError, match=r"GPT2LMHeadModel.*GGUF repository"):
        fetch_files(cache(), {"hf-repo": "org/m"})
    assert not [path for _, path, _ in hub.requests if "safetensors" in path]
