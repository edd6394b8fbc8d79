"""What is served after an edit that names a missing file. No worker runs."""

import asyncio
import json
from pathlib import Path

import pytest

from gateway.presets.configured import configured_catalog
from gateway.presets.watch import PresetWatch
from gateway.settings import Settings

A, B = {"model": "a.gguf"}, {"model": "b.gguf"}
NAMING_A_FILE = [
    {"model": "late"},
    *(A | {key: "late"} for key in ("mmproj", "model-draft", "lora", "control-vector")),
    *(A | {key: "late"} for key in ("chat-template-file", "grammar-file", "json-schema-file")),
    A | {"lora-scaled": "late:0.5"},
]


class Watched:
    def __init__(self, path, sections):
        self.path = path
        self._write(sections)
        settings = Settings(models_preset=path)
        self.catalog = configured_catalog(settings)
        self.watch = PresetWatch(settings, (), self.catalog)
        self.watch.on_change = lambda catalog: setattr(self, "catalog", catalog)

    def __getitem__(self, name):
        return self.catalog.presets[name]

    def edit(self, sections):
        self._write(sections)
        self.reload()

    def reload(self):
        asyncio.run(self.watch.reload())

    def _write(self, sections):
        ini = "".join(
            f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in keys.items())
            for name, keys in sections.items()
        )
        self.path.write_text(ini if self.path.suffix == ".ini" else json.dumps(sections))


@pytest.fixture(params=["ini", "yaml"])
def watched(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("find_binary", "present_binary"):
        monkeypatch.setattr(f"gateway.presets.configured.{name}", lambda *_: None)
    for name in ("a.gguf", "b.gguf"):
        Path(name).touch()
    return lambda sections: Watched(tmp_path / f"models.{request.param}", sections)


@pytest.mark.parametrize("section", NAMING_A_FILE)
def test_a_missing_file_holds_up_only_its_own_model_and_only_until_it_arrives(watched, section):
    served = watched({"a": A, "b": B})
    before = served["a"]
    served.edit({"a": section, "b": B | {"temp": 0.5}, "new": section})
    assert (served["a"], served["b"].profile.fields) == (before, {"temperature": 0.5})
    assert "late" in served["new"].disabled
    assert "a keeps its earlier settings" in served.watch.error
    assert all(
        served.catalog.workers[preset.worker.id] is preset.worker
        for preset in served.catalog.presets.values()
    )
    assert Path("late").absolute() in [path.absolute() for path in served.watch.paths]

    Path("late").write_text("{}")
    served.reload()
    assert (served["new"].disabled, served.watch.error) == (None, None)
    assert served["a"] != before and served["a"].worker is served["new"].worker


def test_a_file_that_has_gone_does_not_block_an_edit(watched):
    served = watched({"a": A, "b": B})
    Path("a.gguf").unlink()
    served.edit({"a": A, "b": B | {"temp": 0.5}})
    assert "not found" in served["a"].disabled
    assert (served["b"].profile.fields, served.watch.error) == ({"temperature": 0.5}, None)


def test_a_models_folder_that_the_file_names_is_watched_and_may_be_away(watched):
    Path("folder").mkdir()
    shared = {"*": {"models-dir": "folder"}}
    served = watched(shared | {"b": B})
    served.edit(shared | {"b": B | {"temp": 0.5}, "x": {"temp": 1}})
    assert served["x"].disabled and served["b"].profile.fields == {"temperature": 0.5}
    Path("folder/x.gguf").touch()
    asyncio.run(served.watch.look_again())
    assert not served["x"].disabled

    Path("folder").rename("away")
    served.edit(shared | {"b": B, "x": {"temp": 1}})
    assert (served["x"].disabled, served["b"].profile.fields) == (None, {})


def test_a_grammar_file_is_watched(watched):
    (grammar := Path("own.gbnf").absolute()).write_text('root ::= "a"')
    served = watched({"a": A | {"grammar-file": str(grammar)}})
    assert grammar in served.watch.paths


def test_a_fault_in_reading_is_reported_and_the_next_edit_applies(watched, monkeypatch):
    served = watched({"a": A})
    with monkeypatch.context() as patch:
        patch.setattr("gateway.presets.watch.configured_catalog", lambda *_: 1 / 0)
        served.reload()
    assert "reading the presets failed" in served.watch.error
    served.edit({"b": B})
    assert (list(served.catalog.presets), served.watch.error) == (["b"], None)
