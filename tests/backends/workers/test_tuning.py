from types import SimpleNamespace

import pytest

from backends.placement.plan import Placement
from backends.workers import tuning
from tests.support.cache import cache

MEASURED = {"flags": {"avx2"}, "unused": [], "build": 12651, "type": 15, "experts": 0}


@pytest.mark.parametrize(
    ("change", "repack"),
    [
        ({}, "false"),
        ({"options": {"repack": "true"}}, "true"),
        ({"env": {"LLAMA_ARG_REPACK": "1"}}, None),
        ({"devices": ("CUDA0",)}, None),
        ({"flags": {"avx2", "avx512f"}}, None),
        ({"unused": ["AVX2"]}, None),
        ({"build": 9999}, None),
        ({"type": 2}, None),
        ({"experts": 8}, None),
    ],
)
def test_repacking_is_off_only_where_that_was_measured(monkeypatch, change, repack):
    case = {"options": {}, "env": {}, "devices": ()} | MEASURED | change
    metadata = {
        "general.architecture": "a",
        "general.file_type": case["type"],
        "a.expert_count": case["experts"],
    }
    monkeypatch.setattr(tuning, "cpu_flags", lambda: case["flags"])
    monkeypatch.setattr(tuning, "core_limit", lambda: 3)
    monkeypatch.setattr(tuning, "build_number", lambda _: case["build"])
    monkeypatch.setattr(tuning, "unused_instructions", lambda _: case["unused"])
    monkeypatch.setattr(tuning, "read_info", lambda _: SimpleNamespace(metadata=metadata))
    placement = Placement(
        cache(), "llama-server", "cpu", case["devices"], case["options"], case["env"], {}, {}
    )
    options = tuning.tuned_options(placement)
    assert (options.get("repack"), options["threads"]) == (repack, "3")
