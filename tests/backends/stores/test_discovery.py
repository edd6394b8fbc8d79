"""Models in other programs' stores, served with no file."""

import hashlib
import json
import os

import gguf
import pytest

from backends.stores.folder import in_folder
from backends.stores.found import Found
from benchmarks.beside_ollama import ollama
from gateway.presets import starter
from tests.support.bert import EMBEDDER, RERANKER, bert_gguf
from tests.support.servers import scripted
from tests.support.streams import text_of

pytestmark = pytest.mark.slow

HERMES = "Qwen-Qwen2.5-7B-Instruct"


def model_at(path, says, template=HERMES):
    path.parent.mkdir(parents=True, exist_ok=True)
    scripted(path.parent, "new", says, template).rename(path)
    return path


def in_hub(home, repository, file, says):
    folder = home / ".cache/huggingface/hub" / f"models--{repository.replace('/', '--')}"
    blob = model_at(folder / "blobs" / hashlib.sha256(says.encode()).hexdigest(), says)
    link = folder / "snapshots" / ("c" * 40) / file
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(os.path.relpath(blob, link.parent))


def ollama_only(home):
    store = home / ".ollama/models"
    writer = gguf.GGUFWriter(store / "blobs/sha256-1", "gemma3")
    writer.add_uint32("gemma3.vision.block_count", 27)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    manifest = store / "manifests/registry.ollama.ai/library/gemma3/4b"
    manifest.parent.mkdir(parents=True)
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:1"}
    manifest.write_text(json.dumps({"layers": [layer]}))


def state_of(home):
    files = (path for path in home.glob(".*/**/*") if not path.is_dir())
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in files}


def test_serve_with_no_arguments_answers_from_every_store(user):
    home = user.home
    in_hub(home, "org/a-GGUF", "a-UD-Q4_K_XL.gguf", "From the hub.")
    in_hub(home, "org/a-GGUF", "Q8_0/a-Q8_0.gguf", "From the hub, larger.")
    model_at(home / ".cache/llama.cpp/org_b_b-Q4_0.gguf", "From llama.cpp.")
    listing = {"ggufFile": {"rfilename": "b-Q4_0.gguf"}}
    (home / ".cache/llama.cpp/manifest=org=b=Q4_0.json").write_text(json.dumps(listing))
    model_at(home / ".lmstudio/models/pub/C-8B-GGUF/C-8B-Q4_K_M.gguf", "From LM Studio.")
    own = model_at(home / "making/d.gguf", "From Ollama.")
    with ollama(own.parent, {"d": f"FROM {own}\nPARAMETER num_ctx 2048"}):
        (home / ".ollama").mkdir()
    (own.parent / "models").rename(home / ".ollama/models")
    ollama_only(home)
    answers = {
        "org/a-GGUF:Q4_K_XL": "From the hub.",
        "org/a-GGUF": "From the hub, larger.",
        "org/b:Q4_0": "From llama.cpp.",
        "c-8b": "From LM Studio.",
        "c-8b@q4_k_m": "From LM Studio.",
        "d": "From Ollama.",
        "d:latest": "From Ollama.",
    }
    before = state_of(home)
    with user.serve() as gateway:
        listed = {
            item["name"]: item for item in json.loads(user.run("ls", "--json").stdout)["models"]
        }
        assert {name: text_of(gateway.chat(name)) for name in answers} == answers
        assert user.run("rm", "-y", "c-8b").returncode == 1
        assert user.run("unload", "--all").stdout.count("is unloaded") == 4
    assert state_of(home) == before
    assert listed["smol"]["state"] == "not downloaded"
    assert "only Ollama reads" in listed["gemma3:4b"]["reason"]
    facts = [listed["c-8b"][key] for key in ("source", "quantisation", "family", "context", "fits")]
    assert facts == ["lmstudio", "Q4_K_M", "hermes", 131072, True]
    assert listed["d:latest"]["context"] == 2048


def test_a_files_sections_win_and_init_writes_one_that_checks(user):
    in_hub(user.home, "org/a", "a-Q4_0.gguf", "From the hub.")
    model_at(user.home / ".lmstudio/models/p/odd; #1/t.gguf", "Hm.</think>Yes.", "Qwen3.5-4B")
    assert user.run("init").returncode == 0
    written = (user.home / "models.ini").read_text()
    assert "3 models, 2 workers, 0 errors, 0 warnings" in user.run("check").stdout
    assert user.run("init").returncode == 1 and (user.home / "models.ini").read_text() == written
    mine = model_at(user.home / "mine.gguf", "From my file.")
    (user.home / "mine.ini").write_text(f"[org/a:Q4_0]\nmodel = {mine}\n")
    with user.serve(user.home / "mine.ini", "--discover") as gateway:
        assert text_of(gateway.chat("org/a:Q4_0")) == "From my file."
        assert len(gateway.http.get("/v1/models").json()["data"]) == 2


def listing(user, *words):
    answer = user.run("ls", "--json", *words)
    return {item["name"]: item for item in json.loads(answer.stdout)["models"]}


def test_a_starter_that_was_never_downloaded_gives_its_name_to_the_users_model(user):
    model_at(user.home / ".lmstudio/models/p/qwen-GGUF/q.gguf", "Hm.</think>Mine.", "Qwen3.5-4B")
    model_at(user.home / ".lmstudio/models/p/qwen-think/t.gguf", "Mine too.")
    sources = {name: item["source"] for name, item in listing(user).items()}
    assert sources == {
        "smol": "preset",
        "granite": "preset",
        "qwen": "lmstudio",
        "qwen-think": "lmstudio",
    }
    user.run("init")
    assert "3 models, 2 workers, 0 errors, 0 warnings" in user.run("check").stdout


def test_a_starter_that_was_downloaded_keeps_its_name(monkeypatch):
    monkeypatch.setattr(starter, "cached_files", lambda cache, options: {"model": "here"})
    models, giving_way = starter.beside_starter(None, [Found("qwen:latest", "ollama", {})])
    assert ([found.name for found in models], giving_way) == (["ollama/qwen:latest"], set())


def test_unusable_files_are_listed_with_their_reasons(user):
    folder = user.home / "folder"
    whole = model_at(folder / "good.gguf", "Fine.").read_bytes()
    (folder / "cut.gguf").write_bytes(whole[:-100])
    (folder / os.fsdecode(b"caf\xe9.gguf")).write_bytes(whole)
    (folder / "big-imatrix.gguf").write_bytes(whole)
    (folder / "imatrix.gguf").touch()
    writer = gguf.GGUFWriter(folder / "image.gguf", "flux")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with user.serve(folder) as gateway:
        reasons = {name: item["reason"] for name, item in listing(user).items()}
        assert text_of(gateway.chat("good")) == "Fine."
        assert gateway.http.get("/v1/models").status_code == 200
        assert user.run("ps").returncode == 0
    assert reasons["good"] is reasons["big-imatrix"] is None and "imatrix" not in reasons
    assert reasons["caf?"]
    assert "truncated" in reasons["cut"] and "no language model" in reasons["image"]


@pytest.mark.parametrize("flag", [[], ["-m"]])
def test_one_file_is_served_under_its_name(user, flag):
    with user.serve(*flag, model_at(user.home / "x-Q4_0.gguf", "From x.")) as gateway:
        assert text_of(gateway.chat("x-Q4_0")) == text_of(gateway.chat("")) == "From x."


def test_a_folder_tells_embedders_and_rerankers_and_notices_a_new_file(user):
    folder = user.home / "folder"
    folder.mkdir()
    for name, repository in (("embedder", EMBEDDER), ("reranker", RERANKER)):
        (folder / f"{name}.gguf").symlink_to(bert_gguf(repository))
    with user.serve(folder) as gateway:
        embedded = gateway.http.post("/v1/embeddings", json={"model": "embedder", "input": "a b"})
        assert len(embedded.json()["data"][0]["embedding"]) == 384
        question = {"model": "reranker", "query": "cat", "documents": ["a cat", "a tax"]}
        assert gateway.http.post("/v1/rerank", json=question).json()["results"][0]["index"] == 0
        model_at(folder / "pub/repo/late.gguf", "From below.")
        assert text_of(gateway.chat("late")) == "From below."


def test_a_long_input_fits_an_embedders_batch(user):
    (user.home / "m.ini").write_text(
        f"[m]\nmodel = {model_at(user.home / 'm.gguf', 'Unused.')}\n"
        "ctx-size = 2048\nembeddings = true\npooling = mean\n"
    )
    with user.serve(user.home / "m.ini") as gateway:
        response = gateway.http.post("/v1/embeddings", json={"input": "x" * 1500})
    assert response.json()["usage"]["prompt_tokens"] == 1500


def test_a_folders_names_companions_and_skipped_files(tmp_path):
    files = (
        "top-Q4_0 mmproj-top-F16 mmproj-other old/b-Q4_0 old/b-Q8_0 old/mmproj-F16 old/mtp-b "
        "pub/r1/x pub/r2/x big-00001-of-00002 big-00002-of-00002 half-00002-of-00002"
    )
    for name in files.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.gguf").touch()
    (tmp_path / "pub/circle").symlink_to(tmp_path)
    findings = in_folder(tmp_path)
    found = {model.name: model for model in findings.models}
    assert found.keys() == {"top-Q4_0", "old", "b-Q8_0", "pub/r1/x", "pub/r2/x", "big", "half"}
    assert found["old"].keys["model"].endswith("b-Q4_0.gguf")
    assert found["b-Q8_0"].keys.keys() == {"model", "mmproj", "model-draft"}
    assert found["top-Q4_0"].keys["mmproj"].endswith("mmproj-top-F16.gguf")
    assert "half-00001-of-00002.gguf is missing" in found["half"].fault
    assert [skipped.path.name for skipped in findings.skipped] == ["mmproj-other.gguf"]
