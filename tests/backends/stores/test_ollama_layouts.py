"""Ollama's `manifests-v2`, beside its earlier `manifests`."""

import hashlib
import json
import os

import pytest

from backends.errors import BackendError
from backends.stores.ollama import in_ollama
from backends.stores.removal import plan_removal
from tests.support.header_gguf import write_header

LIST = "application/vnd.ollama.manifest.list.v2+json"
PUBLIC = "manifests-v2/ollama.com/library"


class Store:
    def __init__(self, root):
        self.root = root
        (root / "blobs").mkdir()

    def blob(self, data):
        digest = hashlib.sha256(data).hexdigest()
        (self.root / f"blobs/sha256-{digest}").write_bytes(data)
        return f"sha256:{digest}"

    def path(self, digest):
        return self.root / "blobs" / digest.replace(":", "-")

    def manifest(self, *architectures, kind="model"):
        files = (write_header(self.root / "new", name).read_bytes() for name in architectures)
        media_type = f"application/vnd.ollama.image.{kind}"
        return {"layers": [{"mediaType": media_type, "digest": self.blob(file)} for file in files]}

    def weights(self, manifest):
        return str(self.path(manifest["layers"][0]["digest"]))

    def entry(self, runner, manifest):
        return {"runner": runner, "digest": self.blob(json.dumps(manifest).encode())}

    def name(self, place, manifest):
        """In `manifests-v2`, a name is a relative link to its manifest's blob."""
        file = self.root / place
        file.parent.mkdir(parents=True, exist_ok=True)
        if place.startswith("manifests/"):
            file.write_text(json.dumps(manifest))
        else:
            blob = self.path(self.blob(json.dumps(manifest).encode()))
            file.symlink_to(os.path.relpath(blob, file.parent))
        return file


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    return Store(tmp_path)


def files():
    return {found.name: found.fault or found.keys["model"] for found in in_ollama().models}


def test_both_layouts_are_read_and_the_newer_wins(store):
    old, new = store.manifest("llama"), store.manifest("qwen3")
    for model in ("both", "old"):
        store.name(f"manifests/registry.ollama.ai/library/{model}/8b", old)
    for place in ("ollama.com/library/both", "ollama.com/me/m", "hf.co/o/r", "lan%3A5000/me/m"):
        store.name(f"manifests-v2/{place}/8b", new)
    names = ("both:8b", "me/m:8b", "hf.co/o/r:8b", "lan:5000/me/m:8b")
    assert files() == {"old:8b": store.weights(old)} | dict.fromkeys(names, store.weights(new))


def test_a_list_gives_the_best_form_that_was_pulled(store):
    ours, own = store.manifest("llama"), store.manifest("qwen3")
    mlx = store.entry("mlx", store.manifest("none", kind="tensor"))
    absent = {"runner": "llamacpp", "digest": f"sha256:{'0' * 64}"}
    without_weights = store.manifest("gemma3")
    os.unlink(store.weights(without_weights))
    lists = {
        "all": [mlx, store.entry("ggml", own), store.entry("llamacpp", ours)],
        "inline": [mlx, {"runner": "llamacpp"} | ours],
        "unpulled": [absent, store.entry("ggml", own)],
        "weightless": [store.entry("llamacpp", without_weights), store.entry("ggml", own)],
        "mlx": [mlx, absent],
    }
    for tag, entries in lists.items():
        store.name(f"{PUBLIC}/m/{tag}", {"mediaType": LIST, "manifests": entries})
    found = files()
    assert "not in GGUF format" in found.pop("m:mlx")
    assert found == {
        **dict.fromkeys(("m:all", "m:inline"), store.weights(ours)),
        **dict.fromkeys(("m:unpulled", "m:weightless"), store.weights(own)),
    }


def test_what_cannot_be_used_is_reported(store):
    store.name(f"{PUBLIC}/m/split", store.manifest("llama", "none"))
    empty = store.name(f"{PUBLIC}/m/empty", {"mediaType": LIST, "manifests": []})
    broken = store.name(f"{PUBLIC}/m/broken", store.manifest("qwen3"))
    broken.resolve().unlink()
    assert "split into blobs" in files()["m:split"]
    assert [skipped.path for skipped in in_ollama().skipped] == [broken, empty]


def test_rm_leaves_ollamas_blobs_alone(store):
    store.name(f"{PUBLIC}/m/8b", store.manifest("llama"))
    models = in_ollama().models
    with pytest.raises(BackendError, match="not ours to change"):
        plan_removal(models[0], models)
