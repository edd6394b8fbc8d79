import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.schemas.gbnf import Rules, literal
from tests.schemas.grammar import Grammar

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def texts(alphabet, longest):
    return [
        "".join(chars)
        for size in range(longest + 1)
        for chars in itertools.product(alphabet, repeat=size)
    ]


@seeded
@given(st.text())
def test_a_literal_matches_its_text(text):
    grammar = Grammar(Rules(), literal(text))
    assert grammar.accepts(text)
    assert not grammar.accepts(text + "x")


def test_equal_bodies_share_a_rule():
    rules = Rules()
    assert rules.add('"a"') == rules.add('"a"') != rules.add('"b"')


@seeded
@given(st.lists(st.text("a]", min_size=1, max_size=4), max_size=3))
def test_without(strings):
    rules = Rules()
    grammar = Grammar(rules, rules.without(strings))
    for text in texts("a]", 6) + texts("a]é", 3):
        assert grammar.accepts(text) == all(string not in text for string in strings)


@pytest.mark.parametrize("separator", ["", ","])
@pytest.mark.parametrize("extra", ["", "x"])
@pytest.mark.parametrize("members", ["", "a", "A", "aB", "AbCd", "ABCD", "aBcDe"])
def test_any_order(members, extra, separator):
    rules = Rules()
    pairs = [(literal(member), member.isupper()) for member in members]
    grammar = Grammar(
        rules, rules.any_order(pairs, separator and literal(separator), extra and literal(extra))
    )
    for text in texts(members + extra, 4):
        once = all(
            text.count(m) == 1 if m.isupper() else text.count(m) <= 1 or len(members) > 4
            for m in members
        )
        assert grammar.accepts(separator.join(text)) == once, text


def test_many_members_keep_the_required_ones_in_order_and_the_grammar_small():
    rules = Rules()
    members = [(literal(name), True) for name in "ABCDE"] + [
        (literal(f"<{n}>"), False) for n in range(500)
    ]
    grammar = Grammar(rules, rules.any_order(members, ""))
    assert grammar.accepts("<7>AB<499><3>CDE")
    assert not grammar.accepts("BACDE")
    assert len(rules) < 530


@pytest.mark.parametrize(
    ("low", "high"), [(0, 0), (0, 250), (1, 252), (251, 751), (499, 5000), (600, None)]
)
def test_counts_are_exact(low, high):
    rules = Rules()
    grammar = Grammar(rules, rules.repeat('"a"', low, high))
    top = high if high is not None else 1000
    for count in {0, max(low - 1, 0), low, 249, 250, 251, 500, max(top - 1, 0), top, top + 1}:
        assert grammar.accepts("a" * count) == (count >= low and (high is None or count <= high))
    assert grammar.most_stacks <= 5
