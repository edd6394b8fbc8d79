"""What the Python engine cannot apply is refused, if answers depend on it."""

import pytest

from gateway.presets.load import load_catalog
from tests.support.servers import write_ini


def fault(folder, keys):
    (model := folder / "m.gguf").touch()
    keys = {name: str(value or "FILE").replace("FILE", str(model)) for name, value in keys.items()}
    return load_catalog(write_ini(folder, {"m": {"model": model} | keys})).presets["m"].disabled


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("lora", None),
        ("lora-scaled", "FILE:0.5"),
        ("control-vector", None),
        ("rope-scaling", "yarn"),
        ("yarn-orig-ctx", 4096),
        ("override-kv", "a=int:1"),
        ("chat-template", "llama3"),
        ("jinja", "false"),
    ],
)
def test_a_flag_that_changes_answers_disables_the_model(tmp_path, key, value):
    assert f"cannot apply {key}" in fault(tmp_path, {"engine": "python", key: value})
    assert fault(tmp_path, {key: value}) is None


def test_a_flag_that_changes_only_speed_does_not(tmp_path):
    assert fault(tmp_path, {"engine": "python", "n-cpu-moe": 2, "model-draft": None}) is None
