import time

import pytest

from gateway.cluster.node import Entry, Node

FILE = """
[any]
model = a.gguf
alias = claude-*, v?, [x]*, *a*a*a*a*a*b
[small]
model = b.gguf
alias = claude-*-Haiku*, claude-2
[claude-own]
model = b.gguf
"""


@pytest.mark.parametrize(
    ("asked", "found"),
    [
        ("CLAUDE-opus", "any"),
        ("claude-3-haiku-1", "small"),
        ("Claude-2", "small"),
        ("claude-own.gguf", "claude-own"),
        ("v1", "any"),
        ("v12", None),
        ("[x]1", "any"),
        ("x1", None),
        ("my-claude-1", None),
    ],
)
def test_names_win_and_then_the_most_specific_pattern(load, asked, found):
    assert getattr(load(FILE).find(asked), "name", None) == found


def test_patterns_are_not_near_names(load):
    assert not any("*" in name for name in load(FILE).near("claude"))


def test_a_long_name_is_matched_quickly(load):
    catalog, start = load(FILE), time.process_time()
    assert catalog.find("a" * 200_000) is None
    assert time.process_time() - start < 1


def test_another_node_offers_its_patterns():
    node = Node(
        Entry(
            "http://node",
            "n",
            [{"id": "m", "aliases": ["claude-*"], "status": {"value": "loaded"}}],
        )
    )
    assert node.find("Claude-Opus").name == "m"
