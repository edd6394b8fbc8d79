"""Which context settings a found model has, and which one a too-long error names."""

import pytest

from backends.spec import AUTO_CONTEXT
from backends.stores.found import Findings, Found
from gateway.presets.load import load_catalog
from gateway.presets.starter import starter_preset
from tests.support.servers import scripted

ADD_FLAG = "add `-- --ctx-size N`"
IN_SECTION = "`ctx-size` for [m] in the preset file"


@pytest.mark.parametrize(
    ("text", "flags", "cap", "advice"),
    [
        (None, [], AUTO_CONTEXT, ADD_FLAG),
        (None, ["-c", "512"], AUTO_CONTEXT, "raise `--ctx-size` in the gateway's `serve` command"),
        ("[*]\ntemp = 0", [], AUTO_CONTEXT, IN_SECTION),
        ("[*]\nmax-ctx-size = 2048", [], 2048, "raise `max-ctx-size`"),
        ("[*]\nmax-ctx-size = 0", [], 0, IN_SECTION),
        ("[*]\nmax-ctx-size = 2048\n[m]\nmax-ctx-size = auto", [], AUTO_CONTEXT, IN_SECTION),
        ("[m]\nmax-ctx-size = 2048\nctx-size = 512", [], 2048, IN_SECTION),
        ("[m]\nurl = http://127.0.0.1:1", [], 0, "the model's own server"),
    ],
)
def test_the_cap_and_the_setting_to_raise(tmp_path, text, flags, cap, advice):
    (model := tmp_path / "m.gguf").touch()
    (file := tmp_path / "m.ini").write_text(text or "")
    findings = Findings([Found("m", "lmstudio", {"model": str(model)})])
    path = file if text else starter_preset()
    preset = load_catalog(path, worker_args=flags, findings=findings).presets["m"]
    assert (preset.worker.max_context, preset.disabled) == (cap, None)
    assert advice in preset.context_advice


def test_a_starter_model_has_no_preset_to_edit():
    assert ADD_FLAG in load_catalog(starter_preset()).presets["smol"].context_advice


@pytest.mark.slow
@pytest.mark.parametrize(("mib", "advice"), [(1024, ADD_FLAG), (4096, "trained for a longer")])
def test_the_listing_the_worker_and_the_error_agree(user, mib, advice):
    model = scripted(user.home, "m", "Hi.")
    with user.serve(model, "--memory-limit-mib", mib) as gateway:
        (listed,) = gateway.http.get("/admin/models").json()["models"]
        error = gateway.chat("m", [{"role": "user", "content": "x" * 140_000}]).json()["error"]
    assert listed["context"] == error["n_ctx"] == (4096 if mib == 1024 else 131072)
    assert advice in error["message"]
