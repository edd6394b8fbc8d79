"""Which name a found file gets, and which companions. The files are empty, and nothing runs."""

from pathlib import Path

import pytest

from backends.hub.select import pick_projector
from backends.stores.folder import in_folder, of_file
from backends.stores.hugging_face import in_hub_cache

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
