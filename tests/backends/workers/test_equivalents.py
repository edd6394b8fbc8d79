import pytest

from backends.programs.flags import Flags, known_flags
from backends.workers.equivalents import equivalent_fields, equivalent_options


def having(*names):
    return Flags(map(known_flags().get, names))


@pytest.mark.parametrize(
    ("switches", "mode"),
    [
        ({"mmap": "false"}, "none"),
        ({"mmap": "true"}, "mmap"),
        ({"mmap": "false", "mlock": "true"}, "mlock"),
        ({"mmap": "true", "mlock": "true"}, "mmap+mlock"),
        ({"direct-io": "true"}, "dio"),
    ],
)
def test_load_modes_both_ways(switches, mode):
    old, new = having("mmap", "mlock", "direct-io"), having("load-mode")
    for options in (switches, {"load-mode": mode}):
        assert equivalent_options(options, new) == {"load-mode": mode}
        assert equivalent_options(options, old) == switches


def test_a_flag_that_is_set_beats_a_replacement():
    names = [f"spec-ngram-{kind}-size-n" for kind in ("simple", "map-k", "map-k4v")]
    options = {names[0]: "3", "spec-ngram-size-n": "8"}
    assert equivalent_options(options, having(*names)) == dict(zip(names, "388", strict=True))


def test_fields():
    sent = {"repeat_last_n": -1, "dry_penalty_last_n": -1, "n_predict": -2, "adaptive_decay": 1}
    assert list(equivalent_fields(sent, 512).values()) == [512, 512, -1, 0.99]
    others = {"repeat_last_n": -2, "n_keep": "all", "n_predict": 7, "dry_sequence_breakers": ["a"]}
    assert equivalent_fields(others, 512) == others
