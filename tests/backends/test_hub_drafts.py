"""Draft files and tokens, against a hub on the loopback interface."""

import hashlib
import json
import os
from pathlib import Path

import pytest

from backends.hub.fetch import fetch_files, token_for_urls
from backends.hub.select import pick_draft
from tests.backends.test_hub import NAMES, hub  # noqa: F401
from tests.support.cache import cache

DRAFTS = [
    "mtp-m-F16.gguf",
    "mtp-m-Q4_0.gguf",
    "mtp-m-Q4_K_M.gguf",
    "dflash-m.gguf",
    "dspark-m.gguf",
    "eagle3-m.gguf",
]
MODEL = {"hf-repo": "org/m", "mmproj-auto": "false"}


@pytest.fixture
def site(request):
    return request.getfixturevalue("hub")


@pytest.mark.parametrize(
    ("spec_type", "quant", "expected"),
    [
        ("draft-mtp", "", "mtp-m-Q4_0.gguf"),
        ("draft-mtp", "Q4_K_M", "mtp-m-Q4_K_M.gguf"),
        ("ngram-mod,draft-mtp", "BF16", "mtp-m-F16.gguf"),
        ("draft-eagle3", "", "eagle3-m.gguf"),
        ("draft-dspark", "", "dspark-m.gguf"),
        ("draft-dflash", "", "dflash-m.gguf"),
        ("draft-dflash2", "", "dflash-m.gguf"),
        ("draft-lilicorr", "", "dflash-m.gguf"),
        ("draft-simple", "", None),
        ("none", "", None),
    ],
)
def test_each_type_has_its_file(spec_type, quant, expected):
    picked = pick_draft(NAMES + DRAFTS, quant, "", spec_type)
    assert (picked and picked[1]) == (expected and [expected])


def test_the_models_repository_gives_the_draft_once(site):
    site.files |= {name: name.encode() for name in DRAFTS}
    options = MODEL | {"spec-type": "draft-eagle3"}
    local = fetch_files(cache(), options)
    assert [Path(local[key]).read_text() for key in ("model", "model-draft")] == [
        "m-Q4_K_M.gguf",
        "eagle3-m.gguf",
    ]
    site.requests.clear()
    assert fetch_files(cache(), options) == local
    assert fetch_files(cache(), options | {"model-draft": "own.gguf"})["model-draft"] == "own.gguf"
    assert site.requests == []


def test_a_draft_repository_gets_the_token_and_sets_the_type(site):
    site.files = {name: name.encode() for name in ("dflash-m.gguf", "dspark-m.gguf")}
    local = fetch_files(
        cache(), {"model": "/a.gguf", "hf-repo-draft": "org/m", "hf-token": "hf_secret"}
    )
    assert Path(local.pop("model-draft")).read_text() == "dspark-m.gguf"
    assert local == {"model": "/a.gguf", "spec-type": "draft-dspark"}
    assert {headers["Authorization"] for _, path, headers in site.requests if "org/m" in path} == {
        "Bearer hf_secret"
    }


@pytest.mark.parametrize(
    "options", [{"hf-repo-draft": "org/m:f16"}, {"model-draft": os.path.abspath("m-F16.gguf")}]
)
def test_a_draft_may_be_a_whole_model(site, options):
    local = fetch_files(cache(), {"hf-repo-draft": "org/m"} | options)
    assert (
        local.keys() == {"model-draft"} and Path(local["model-draft"]).read_text() == "m-F16.gguf"
    )


def test_an_earlier_receipt_serves_offline_and_the_draft_comes_later(site, tmp_path):
    identity = b'{"repo": "org/m", "quant": "", "file": "", "projector": false}'
    receipt = tmp_path / "cache/receipts" / f"{hashlib.sha256(identity).hexdigest()[:24]}.json"
    receipt.parent.mkdir(parents=True)
    (model := tmp_path / "kept.gguf").write_text("x")
    receipt.write_text(json.dumps({"options": {"model": str(model)}, "sizes": {str(model): 1}}))
    options = MODEL | {"spec-type": "draft-mtp"}
    local = fetch_files(cache(), options | {"offline": "true"})
    assert (local["model"], local.get("model-draft"), site.requests) == (str(model), None, [])
    site.files["mtp-m.gguf"] = b"draft"
    assert Path(fetch_files(cache(), options)["model-draft"]).read_text() == "draft"


def test_a_repository_without_a_draft_is_asked_once(site):
    options = MODEL | {"spec-type": "draft-mtp"}
    assert "model-draft" not in fetch_files(cache(), options)
    site.requests.clear()
    assert "model-draft" not in fetch_files(cache(), options) and site.requests == []


def test_a_worker_gets_the_token_only_for_the_hub():
    env, options = (
        {"HF_ENDPOINT": "https://hub.test"},
        {"hf-token": "t", "model-url": "https://hub.test/a.gguf"},
    )
    assert token_for_urls(options, env) == {"HF_TOKEN": "t"}
    assert token_for_urls({"hf-token": "t"}, env) == {}
    for other in ("https://hub.test.example/a", "http://hub.test/a"):
        assert token_for_urls(options | {"mmproj-url": other}, env) == {}
