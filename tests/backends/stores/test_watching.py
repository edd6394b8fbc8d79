"""What is served after a pull, and after a file has gone. No gateway or worker runs."""

import asyncio
import json
from contextlib import nullcontext
from pathlib import Path

import pytest

from backends.hub.fetch import _Wanted, fetch_files
from gateway.chat.errors import GatewayError
from gateway.presets.configured import configured_catalog
from gateway.presets.watch import PresetWatch
from gateway.settings import Settings


@pytest.fixture
def settings(tmp_path, monkeypatch):
    for name in ("HOME", "HF_HUB_CACHE", "LLAMA_CACHE", "OLLAMA_MODELS"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr("gateway.presets.configured.find_binary", lambda *_: None)
    monkeypatch.setattr("gateway.presets.watch.BETWEEN_LOOKS_SECONDS", 0)
    for name in "ab":
        (tmp_path / f"{name}.bin").touch()
    (tmp_path / "m.ini").write_text(f"[a]\nm = {tmp_path}/a.bin\n[b]\nm = {tmp_path}/b.bin\n")
    return Settings(models_preset=tmp_path / "m.ini", discover=True, cache_dir=tmp_path / "ours")


def in_cache(settings, file):
    path = settings.models_preset.parent / "models--u--r/snapshots/c" / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return str(path)


def pulled(settings, reference, file):
    """With a receipt that does not say what was asked for, as older ones do not."""
    path = in_cache(settings, file)
    receipt = _Wanted("u/r", reference.partition(":")[2].upper(), "", True).receipt(settings.cache)
    receipt.parent.mkdir(parents=True, exist_ok=True)
    receipt.write_text(json.dumps({"options": {"model": path}, "sizes": {path: 0}}))
    return path


def watching(settings):
    catalogs = [configured_catalog(settings)]
    watch = PresetWatch(settings, (), catalogs[0])
    watch.on_change = catalogs.append
    return watch, catalogs


def test_a_tag_is_the_quantisation_wherever_the_name_has_it(settings):
    paths = [in_cache(settings, f"llama-3-8b-{form}-imat.gguf") for form in ("q4_k_m", "q8_0")]
    catalog = configured_catalog(settings)
    assert list(catalog.presets) == ["a", "b", "u/r:Q4_K_M", "u/r:Q8_0"]
    assert catalog.find("u/r:IMAT").worker.options["model"] == paths[0]


def test_a_pulled_reference_is_served_after_a_restart(settings, monkeypatch):
    path = in_cache(settings, "m-small-Q4_0.gguf")
    monkeypatch.setattr("backends.hub.repo.Repo", lambda *_, **__: Cached(Path(path)))
    monkeypatch.setattr("backends.hub.fetch.run_job", lambda _, job, *words, env: job(*words))
    fetch_files(settings.cache, {"hf-repo": "u/r:small"})
    assert configured_catalog(settings).find("u/r:small").name == "u/r:Q4_0"


class Cached:
    unreachable, explained = "", nullcontext

    def __init__(self, file):
        self.files, self.download = [file.name], file.with_name


@pytest.mark.parametrize("discover", [True, False])
def test_an_offered_reference_is_served(settings, discover):
    watch, catalogs = watching(settings.model_copy(update={"discover": discover}))
    pulled(settings, "u/r:small", "m-small-Q4_0.gguf")
    asyncio.run(watch.offer("u/r:small"))
    assert catalogs[-1].find("u/r:small")


def test_a_file_that_has_gone_affects_only_its_own_model(settings, tmp_path):
    watch, catalogs = watching(settings)
    (tmp_path / "a.bin").unlink()
    asyncio.run(watch.look_again())
    in_cache(settings, "m-Q4_0.gguf")
    asyncio.run(watch.look_again())
    usable = [name for name, preset in catalogs[-1].presets.items() if not preset.disabled]
    assert (usable, watch.error) == (["b", "u/r:Q4_0"], None)
    (tmp_path / "a.bin").touch()
    asyncio.run(watch.look_again())
    assert not catalogs[-1].find("a").disabled


def test_a_folder_may_be_emptied_and_may_be_away_for_a_while(settings, tmp_path):
    folder = Path(in_cache(settings, "x.gguf")).parent
    only_folder = {"models_preset": None, "discover": False, "models_dir": folder}
    watch, catalogs = watching(settings.model_copy(update=only_folder))
    folder.rename(tmp_path / "away")
    asyncio.run(watch.look_again())
    assert "cannot list" in watch.error and catalogs[-1].find("x")
    folder.mkdir()
    asyncio.run(watch.look_again())
    assert (catalogs[-1].presets, watch.error) == ({}, None)


def test_an_offer_fails_unless_the_model_is_then_served(settings):
    watch, catalogs = watching(settings)
    with pytest.raises(GatewayError, match="not in the gateway's cache"):
        asyncio.run(watch.offer("u/r"))
    in_cache(settings, "m-Q8_0-00001-of-00002.gguf")
    with pytest.raises(GatewayError, match="is missing"):
        asyncio.run(watch.offer("u/r:Q8_0"))
    pulled(settings, "u/r:Q4_0", "m-Q4_0.gguf")
    settings.models_preset.write_text("[a]\nnonsense = 1\n")
    with pytest.raises(GatewayError, match="nonsense"):
        asyncio.run(watch.offer("u/r:Q4_0"))
    assert catalogs[-1].find("b")
