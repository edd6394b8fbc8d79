"""The grammars on a real llama-server, with a model that picks characters at random."""

import json

import jsonschema
import pytest

from gateway.schemas.compile import GEMMA, PYTHON
from gateway.schemas.gbnf import Rules, literal
from gateway.schemas.validate import violation
from tests.schemas.cases import SCHEMAS
from tests.schemas.grammar import Grammar, compiled
from tests.support.servers import llama_server, scripted

# Tokens 0 to 255 are bytes. Closing marks are favoured so that samples end; stray bytes would not
# be UTF-8.
# 257 and 259 are control tokens, whose text the grammar counts and the server leaves out.
BIAS = [[ord(char), 3.0] for char in '"]},@'] + [
    [byte, False] for byte in (0, *range(128, 258), 259)
]
RANDOM = {"prompt": "Go.", "temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "logit_bias": BIAS}


@pytest.fixture(scope="module")
def complete(tmp_path_factory):
    with llama_server(
        scripted(tmp_path_factory.mktemp("random"), "random", "\x01\x02\x03")
    ) as server:

        def ask(grammar, seed=1, tokens=400):
            body = RANDOM | {"grammar": grammar.text, "seed": seed, "n_predict": tokens}
            answer = server.http.post("/completion", json=body).raise_for_status().json()
            return answer["content"] if answer["stop_type"] == "eos" else None

        yield ask


@pytest.mark.parametrize("name", SCHEMAS)
def test_finished_samples_are_valid(complete, name):
    schema, finished = SCHEMAS[name], 0
    validator = jsonschema.Draft202012Validator(
        schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER
    )
    grammars = [compiled(schema, ordered=ordered) for ordered in (True, False)]
    for seed in range(1, 30):
        if (text := complete(grammars[seed % 2], seed)) is not None:
            validator.validate(json.loads(text))
            assert violation(schema, text) is None
            if (finished := finished + 1) == 2:
                return
    pytest.fail("too few samples finished")


@pytest.mark.parametrize("notation", [PYTHON, GEMMA], ids=["python", "gemma"])
def test_other_notations_load(complete, notation):
    members = {name: schema for name, schema in SCHEMAS.items() if "$ref" not in json.dumps(schema)}
    complete(compiled({"properties": members}, notation, ordered=False), tokens=20)


def nested_unions(levels):
    schema = {"const": 0}
    for level in range(1, levels):
        schema = {"anyOf": [{"const": level}, schema]}
    return schema


def chained_unions(levels):
    chain = {
        f"d{level}": {"anyOf": [{"const": level}, {"$ref": f"#/$defs/d{level + 1}"}]}
        for level in range(levels)
    }
    return {"$ref": "#/$defs/d0", "$defs": chain | {f"d{levels}": {"const": levels}}}


WIDE = {"properties": {f"p{number}": {"type": "boolean"} for number in range(600)}}
CHAINS = {
    "optional members": WIDE,
    "counted members": WIDE | {"minProperties": 2, "maxProperties": 3},
    "required members": WIDE | {"required": list(WIDE["properties"])},
    "a long tuple": {"prefixItems": [{"type": "boolean"}] * 600},
    "nested unions": nested_unions(48),
    "chained unions": chained_unions(48),
}


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("ordered", [True, False])
def test_a_large_schema_stays_within_the_chain_of_rules_that_a_build_allows(
    complete, name, ordered
):
    """The worker answers 400 to a grammar that it cannot load."""
    text = complete(compiled(CHAINS[name], ordered=ordered), tokens=8)
    assert text is None or violation(CHAINS[name], text) is None


def test_many_forbidden_strings_load(complete):
    rules = Rules()
    markers = [f"<|{number}-{'marker' * 9}|>" for number in range(100)]
    text = complete(Grammar(rules, f"{rules.without([*markers, ']'])} {literal(']')}"))
    assert text.index("]") == len(text) - 1
