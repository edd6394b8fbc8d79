"""Which name a found file gets, and which companions. The files are empty, and nothing runs."""

import json
import os
from pathlib import Path

import pytest

from backends.hub.select import pick_projector
from backends.stores.folder import in_folder, of_file
from backends.stores.found import Findings, Found
from backends.stores.hugging_face import in_hub_cache, in_llama_cpp_cache
from gateway.presets.load import load_catalog

SNAPSHOT = "models--u--r/snapshots/c"


def lay_out(root, names):
    paths = [root / f"{name}.gguf" for name in names.split()]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return paths


def projector(found):
    return Path(found.keys.get("mmproj", "")).stem


@pytest.mark.parametrize(
    ("beside", "expected"),
    [
        ("mmproj-gemma-3-4b-it-f16", ""),
        ("mmproj-Qwen3-8B-f16 mmproj-F16", "mmproj-Qwen3-8B-f16"),
        ("mmproj-F16", "mmproj-F16"),
        ("mmproj-gemma-f16 mmproj-model-f16", "mmproj-model-f16"),
        ("mmproj-F16 gemma-Q4_0", ""),
    ],
)
def test_one_file_takes_no_other_models_projector(tmp_path, beside, expected):
    model, *_ = lay_out(tmp_path, f"Qwen3-8B-Q4_K_M {beside}")
    assert projector(of_file(model)) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("big-Q4_0 small-Q8_0 mmproj-big-F16", ["mmproj-big-F16", ""]),
        ("big-Q4_0 small-Q8_0 mmproj-big-F16 mmproj-small", ["mmproj-big-F16", "mmproj-small"]),
        ("big-Q4_0 small-Q8_0 mmproj-F16", ["mmproj-F16"] * 2),
        ("big-Q4_0-imat big-Q8_0 mmproj-vision", ["mmproj-vision"] * 2),
    ],
)
def test_a_repositorys_projectors_when_found_and_when_pulled(tmp_path, files, expected):
    names = [path.name for path in lay_out(tmp_path / SNAPSHOT, files)]
    assert [projector(found) for found in in_hub_cache(tmp_path).models] == expected
    assert [Path(pick_projector(names, model) or "").stem for model in names[:2]] == expected


def test_a_subfolders_first_model_takes_its_first_projector(tmp_path):
    lay_out(tmp_path, "d/a d/b d/mmproj-0 d/mmproj-a")
    projectors = {found.name: projector(found) for found in in_folder(tmp_path).models}
    assert projectors == {"d": "mmproj-0", "b": ""}


def served(root, text="", findings=None):
    """The file that each name leads to, and the catalog."""
    (root / "m.ini").write_text(f"[*]\n{text}".replace("ROOT", str(root)))
    catalog = load_catalog(root / "m.ini", models_dir=root, findings=findings)

    def file_of(name):
        model = Path(catalog.find(name).worker.options["model"])
        return model.relative_to(root).as_posix().removesuffix(".gguf")

    return file_of, catalog


@pytest.mark.parametrize("text", ["", "[x]\ntemp = 0"])
def test_a_subfolder_keeps_its_name_beside_a_file_of_that_name(tmp_path, text):
    lay_out(tmp_path, "x x/other")
    file_of, _ = served(tmp_path, text)
    assert [file_of(name) for name in ("x", "x.gguf", "folder/x")] == ["x/other", "x/other", "x"]


def test_a_subfolder_is_named_after_its_first_whole_model(tmp_path):
    lay_out(tmp_path, "d/a-00002-of-00002 d/b")
    assert served(tmp_path)[0]("d") == "d/b"


def test_a_section_takes_the_file_nearest_the_top(tmp_path):
    lay_out(tmp_path, "a/deep/m z/m")
    assert served(tmp_path, "[m]\ntemp = 0")[0]("m") == "z/m"


def test_a_hidden_subfolder_is_served_and_a_deeper_one_is_reported(tmp_path):
    lay_out(tmp_path, ".hid/h d/.old/o")
    file_of, catalog = served(tmp_path)
    assert file_of(".hid") == ".hid/h"
    assert [Path(problem.file).name for problem in catalog.problems] == ["o.gguf"]


@pytest.mark.parametrize(
    ("files", "tags"),
    [
        ("Q4_K_M/model Q8_0/model", ["Q4_K_M", "Q8_0"]),
        ("a/model b/model c/model", ["model", "b-model", "c-model"]),
        ("a-Q4_0 b-Q4_0", ["Q4_0", "b-Q4_0"]),
    ],
)
def test_every_model_of_a_repository_has_a_tag(tmp_path, files, tags):
    lay_out(tmp_path / SNAPSHOT, files)
    assert [found.name for found in in_hub_cache(tmp_path).models] == [f"u/r:{t}" for t in tags]


@pytest.mark.parametrize("alias", ["u/r:Q4_K_M", "U/R:q4_k_m", "u/r:UD-Q4_K_M"])
def test_an_alias_wins_over_a_store(tmp_path, alias):
    lay_out(tmp_path, f"own .hub/{SNAPSHOT}/r-Q4_K_M")
    text = f"[mine]\nmodel = ROOT/own.gguf\nalias = {alias}"
    file_of, catalog = served(tmp_path, text, in_hub_cache(tmp_path / ".hub"))
    assert (file_of("u/r:Q4_K_M"), catalog.problems) == ("own", [])
    assert file_of("huggingface/u/r:Q4_K_M").endswith("r-Q4_K_M")


def test_an_alias_wins_over_a_deeper_file_but_not_over_the_folders_own(tmp_path):
    lay_out(tmp_path, "own top d/first d/second sub/deep/coder")
    text = "[mine]\nmodel = ROOT/own.gguf\nalias = coder, second, first:latest, top, d"
    file_of, catalog = served(tmp_path, text)
    assert {file_of(name) for name in ("coder", "second", "first")} == {"own"}
    assert [file_of(name) for name in ("top", "d")] == ["top", "d/first"]
    assert file_of("folder/coder") == "sub/deep/coder"
    assert len(catalog.problems) == 2


def test_a_deeper_file_takes_no_name_that_has_a_meaning(tmp_path):
    lay_out(tmp_path, "own x sub/deep/X sub/deep/fast")
    file_of, _ = served(tmp_path, "[mine]\nmodel = ROOT/own.gguf\n[fast]\nextends = mine")
    assert [file_of(name) for name in ("X", "folder/X", "fast")] == ["x", "sub/deep/X", "own"]
    assert file_of("folder/fast") == "sub/deep/fast"


def test_a_name_in_the_folder_and_in_a_store_is_one_model_or_two(tmp_path):
    own, other = lay_out(tmp_path, "x .store/in/x")
    for file, names in ((own, ["x"]), (other, ["x", "store/x"])):
        findings = Findings([Found("x", "store", {"model": str(file)})])
        assert list(served(tmp_path, findings=findings)[1].presets) == names


def test_a_file_that_was_renamed_upstream_leaves_its_tag_to_the_new_one(tmp_path):
    lay_out(tmp_path / "models--u--r/snapshots", "old/a-Q4_0 old/a-Q8_0 new/a-v2-Q4_0")
    (tmp_path / "models--u--r/refs").mkdir()
    (tmp_path / "models--u--r/refs/main").write_text("new")
    files = {found.name: Path(found.keys["model"]).stem for found in in_hub_cache(tmp_path).models}
    assert files == {"u/r:Q4_0": "a-v2-Q4_0", "u/r:Q8_0": "a-Q8_0", "u/r:a-Q4_0": "a-Q4_0"}


@pytest.mark.parametrize("manifest", ["manifest=u=r_1=Q4_0.json", "manifest=u_r_1=Q4_0.json"])
def test_both_names_of_llama_cpps_manifests(tmp_path, monkeypatch, manifest):
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path))
    lay_out(tmp_path, "u_r_1_m")
    (tmp_path / manifest).write_text(json.dumps({"ggufFile": {"rfilename": "m.gguf"}}))
    assert [found.name for found in in_llama_cpp_cache().models] == ["u/r_1:Q4_0"]


def test_a_file_that_cannot_be_reached_hides_no_other(tmp_path):
    lay_out(tmp_path, f"d/good {SNAPSHOT}/r-Q4_0")
    for link in ("d/bad.gguf", "d/mmproj.gguf", f"{SNAPSHOT}/r-Q8_0.gguf"):
        # No permission stops root, but a name that is too long does.
        os.symlink("x" * 300, tmp_path / link)
    hub = in_hub_cache(tmp_path)
    assert [found.name for found in hub.models] == ["u/r:Q4_0"]
    assert [each.reason for each in hub.skipped] == ["it cannot be read: File name too long"]
    assert in_folder(tmp_path).models[0].keys == {"model": str(tmp_path / "d/good.gguf")}
