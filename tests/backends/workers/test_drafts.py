"""Each kind of draft gets the `spec-type` under which llama-server uses it, or is not loaded."""

from dataclasses import replace

import pytest

from backends.programs.flags import Flags, binary_flags, known_flags
from backends.workers.equivalents import equivalent_options
from gateway.presets.load import load_catalog
from tests.support import lab
from tests.support.header_gguf import write_header

MTP = {"nextn_predict_layers": 1}
NEW = "none,draft-simple,draft-eagle3,draft-mtp,draft-dflash,draft-dflash2,ngram-mod"
OLD = "[none|ngram-cache|ngram-mod]"


def build(choices):
    known = known_flags()
    return Flags([known.get("model-draft"), replace(known.get("spec-type"), hint=choices)])


@pytest.mark.parametrize(
    ("architecture", "values", "tensors", "spec_type"),
    [
        ("eagle3", {}, [], "draft-eagle3"),
        ("gemma4-assistant", MTP, [], "draft-mtp"),
        ("dflash", {}, [], "draft-dflash"),
        ("qwen35", MTP, ["blk.4.nextn.eh_proj.weight"], "draft-mtp"),
        ("qwen35", MTP, ["blk.0.attn_norm.weight"], "draft-simple"),
        ("llama", {}, [], "draft-simple"),
    ],
)
def test_the_header_decides_the_type(tmp_path, architecture, values, tensors, spec_type):
    options = {"model-draft": str(write_header(tmp_path / "d.gguf", architecture, values, tensors))}
    assert equivalent_options(options, build(NEW)) == options | {"spec-type": spec_type}
    is_plain = spec_type == "draft-simple"
    assert equivalent_options(options, build(OLD)) == (options if is_plain else {})


def test_a_real_build_lists_its_types_as_we_read_them(tmp_path):
    options = {"model-draft": str(write_header(tmp_path / "d.gguf", "gemma4-assistant"))}
    assert equivalent_options(options, binary_flags(lab.llama_server()))["spec-type"] == "draft-mtp"


@pytest.mark.parametrize(
    ("given", "is_loaded"),
    [("draft-dspark", True), ("ngram-mod,draft-dflash", True), ("none", False)],
)
def test_the_presets_type_stays(tmp_path, given, is_loaded):
    draft = str(write_header(tmp_path / "d.gguf", "dflash"))
    passed = equivalent_options({"model-draft": draft, "spec-type": given}, build(NEW))
    assert (passed["spec-type"], "model-draft" in passed) == (given, is_loaded)


def test_a_draft_that_is_left_out_gets_a_warning_once_a_build_is_known(tmp_path):
    draft = write_header(tmp_path / "d.gguf", "eagle3")
    preset = tmp_path / "m.ini"
    preset.write_text(f"[m]\nmodel = {draft}\nmodel-draft = {draft}\nspec-type = none\n")
    assert load_catalog(preset).problems == []
    (warning,) = load_catalog(preset, binary=lab.llama_server()).problems
    assert (warning.line, warning.severity) == (3, "warning") and "left out" in warning.message
