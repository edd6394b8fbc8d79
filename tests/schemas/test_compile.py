import ast
import contextlib
import json
import random
import re
from decimal import Decimal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.chat.errors import GatewayError
from gateway.schemas.compile import GEMMA, PYTHON, Compiler
from gateway.schemas.constraints import KEYWORDS
from gateway.schemas.gbnf import Rules
from gateway.schemas.shape import TYPES, items_of, members_of, types_of
from gateway.schemas.validate import check_schema, violation
from tests.schemas.cases import ABC, COLOUR, DIGIT, EXAMPLES, SCHEMAS, array, string
from tests.schemas.grammar import Grammar, compiled

seeded = settings(derandomize=True, deadline=None, max_examples=80, database=None)
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(max_size=6)
VALUES = st.recursive(
    SCALARS | st.floats(1e-30, 1e30),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)
STYLES = [
    {},
    {"separators": (",", ":"), "ensure_ascii": False},
    {"indent": 4, "ensure_ascii": False},
]


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_valid_value_passes_in_every_style(name):
    schema, value = EXAMPLES[name]
    for ordered in (True, False):
        grammar = compiled(schema, ordered=ordered)
        assert all(grammar.accepts(json.dumps(value, **style)) for style in STYLES)
        assert grammar.most_stacks < 40


@pytest.mark.parametrize("name", SCHEMAS)
def test_random_derivations_are_valid(name):
    schema, source = SCHEMAS[name], random.Random(1)
    validator = jsonschema.Draft202012Validator(
        schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER
    )
    for ordered in (True, False):
        grammar = compiled(schema, ordered=ordered)
        for text in filter(None, (grammar.sample(source) for _ in range(30))):
            validator.validate(json.loads(text))
            assert violation(schema, text) is None


@seeded
@given(VALUES, st.sampled_from(STYLES))
def test_any_value_passes_the_empty_schema(value, style):
    assert compiled({}).accepts(json.dumps(value, **style))


@pytest.mark.parametrize(
    "text", ['"\n"', '"\\ud800"', '"\\udc00\\ud800"', '"\\x41"', "01", "1e999", "1.", "[1,]", " 1"]
)
def test_what_is_not_json_is_refused(text):
    assert not compiled({}).accepts(text)


@seeded
@given(
    st.lists(st.decimals(-120, 120, places=2), min_size=2, max_size=2).map(sorted),
    st.sampled_from(["minimum", "exclusiveMinimum", None]),
    st.sampled_from(["maximum", "exclusiveMaximum", None]),
    st.sampled_from([("number", None), ("integer", None), ("integer", 3), ("number", 0.05)]),
)
@pytest.mark.slow
def test_ranges_are_exact(bounds, lower, upper, kind):
    low, high = bounds
    given_keywords = {"type": kind[0], "multipleOf": kind[1], lower: float(low), upper: float(high)}
    schema = {key: value for key, value in given_keywords.items() if key and value is not None}
    try:
        accepts = compiled(schema).accepts
    except GatewayError:
        accepts = lambda _: False  # noqa: E731
    centres = (low, high, round(low), round(high), 0, 100)
    for number in {
        centre + sign * Decimal(gap)
        for centre in centres
        for gap in ("0", ".001", ".05", "1")
        for sign in (1, -1)
    }:
        valid = {"minimum": number >= low, "exclusiveMinimum": number > low}.get(lower, True)
        valid &= {"maximum": number <= high, "exclusiveMaximum": number < high}.get(upper, True)
        valid &= number % Decimal(str(kind[1] or (1 if kind[0] == "integer" else ".001"))) == 0
        assert accepts(f"{(number + 0).normalize():f}") == valid, number


PATTERNS = st.recursive(
    st.sampled_from(["a", "b", ".", "[^a]", "\\d", "\\w", '"', "^", "$"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{}{}", "({}|{})", "(?:{})*{}", "({})+?{}", "{}({}){{1,2}}"]),
        inner,
        inner,
    ),
    max_leaves=6,
)


@seeded
@given(PATTERNS, st.lists(st.text('ab1"-', max_size=5), min_size=10, max_size=10))
def test_patterns_agree_with_re(pattern, texts):
    grammar = compiled({"type": ["string", "null"], "pattern": pattern})
    for text in texts:
        assert grammar.accepts(json.dumps(text)) == bool(re.search(pattern, text))


def test_order_is_free_only_when_asked():
    schema = ABC | {"required": ["a"]}
    assert compiled(schema, ordered=False).accepts('{"c": 1, "a": 2}')
    assert not compiled(schema).accepts('{"c": 1, "a": 2}')
    assert not compiled(schema, ordered=False).accepts('{"a": 1, "z": 2}')


def test_python_notation():
    grammar, source = compiled({}, PYTHON), random.Random(1)
    assert grammar.accepts("""{'a': [True, None, false], "b": 'it\\'s "so"\\n'}""")
    strings = compiled(array(string()), PYTHON)
    for _ in range(50):
        ast.literal_eval(strings.sample(source).replace("\n", " "))
    assert strings.accepts("['one\n\ttwo']")


def test_gemma_notation():
    schema = {
        "properties": {
            "code": string(maxLength=5),
            "limit": DIGIT,
            "tags": array(string()),
            "more": {},
        }
    }
    grammar = compiled(schema, GEMMA, ordered=False)
    assert grammar.accepts(
        '{code:<|"|>0|<"7<|"|>,limit:3,tags:[<|"|>a\n"\\<|"|>],more:{x:{y z:null}}}'
    )
    assert not grammar.accepts('{tags:[<|"|>a<|"|>b<|"|>]}')
    assert not grammar.accepts('{code:<|"|>123456<|"|>}')


def test_raw_strings():
    rules = Rules()
    raw = Compiler(rules, {}, ordered=False).raw_string
    assert [raw(schema) for schema in (string(), string(pattern="a"), {}, DIGIT)] == [None] * 4
    grammar = Grammar(
        rules, raw({"anyOf": [COLOUR, string(pattern='^"\\d+$'), string(format="date"), DIGIT]})
    )
    assert all(map(grammar.accepts, ["red", '"12', "2024-01-31"]))
    assert not any(map(grammar.accepts, ['"red"', "2024-02-30", ""]))


def nested(levels):
    return array(nested(levels - 1)) if levels else DIGIT


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (nested(150), "nested too deeply"),
        ({"allOf": [{"anyOf": [{"minimum": n}, {"maximum": n}]} for n in range(40)]}, "too large"),
        ({"$ref": "#/$defs/gone"}, "points at nothing"),
        ({"$ref": "other.json"}, "remote"),
        ({"$ref": "#"}, "No value"),
        (False, "No value"),
        (DIGIT | {"minimum": 10}, "No value"),
        (string(enum=[1]), "No value"),
        (
            {"type": "object", "properties": {"next": {"$ref": "#"}}, "required": ["next"]},
            "No value",
        ),
    ],
)
def test_refusals(schema, cause):
    with pytest.raises(GatewayError, match=cause) as caught:
        compiled(schema)
    assert caught.value.status == 400
    assert "schema" in caught.value.message


def test_compiling_has_a_time_limit(monkeypatch):
    monkeypatch.setattr("gateway.schemas.constraints.MAX_SECONDS", 0.05)
    with pytest.raises(GatewayError, match="too complex"):
        compiled({"properties": {f"p{n}": string(pattern=f"b.{{{20 + n}}}$") for n in range(100)}})


def test_references_are_shared():
    levels = {
        f"{n}": {"properties": {key: {"$ref": f"#/$defs/{n + 1}"} for key in "ab"}}
        for n in range(60)
    }
    assert len(compiled({"$ref": "#/$defs/0", "$defs": levels | {"60": DIGIT}}).text) < 30_000


def test_many_conditions_are_relaxed():
    tests = [
        {"if": {"properties": {"a": {"const": n}}}, "then": {"required": ["b"]}} for n in range(50)
    ]
    assert compiled(ABC | {"allOf": tests}).accepts('{"a": 9, "b": 1}')


@pytest.mark.parametrize(
    "pattern", ["^(a)\\1$", "^\\p{L}+$", "a.{40}$", "^(a{999}){999}$", "(?i)^A+$"]
)
def test_hard_patterns_are_relaxed(pattern):
    assert compiled(string(pattern=pattern)).accepts('"aa"')


JUNK = st.recursive(
    st.sampled_from([None, True, False, -1, 0, 2, 0.5, 1e308, "#", "#/items", "(", *TYPES]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from([*sorted(KEYWORDS), "$ref", "anyOf", "allOf", "oneOf", "if"]),
            inner,
            max_size=4,
        )
    ),
    max_leaves=10,
)


@settings(seeded, max_examples=300)
@given(JUNK)
def test_junk_gives_an_answer_or_a_400(schema):
    types_of(schema, schema), members_of(schema, schema), items_of(schema, schema, 0)
    with contextlib.suppress(GatewayError):
        check_schema(schema)
    with contextlib.suppress(GatewayError):
        compiled(schema).accepts("[{}]")
