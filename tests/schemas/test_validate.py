import socket

import pytest

from gateway.chat.errors import GatewayError
from gateway.schemas.validate import check_schema, violation
from tests.schemas.cases import COLOUR, DIGIT, array, string
from tests.schemas.grammar import compiled


def test_the_path_names_the_failing_value():
    schema = {"properties": {"tags": array(COLOUR)}, "additionalProperties": DIGIT}
    assert violation(schema, '{"tags": ["red", "pink"]}').path == "$.tags[1]"
    assert violation(schema, '{"a b": 10}').path == '$["a b"]'


@pytest.mark.parametrize(
    "text", ["", "{", "NaN", "1e999", "1 2", pytest.param("[" * 5000, id="deep")]
)
def test_text_that_is_not_json(text):
    assert "not valid JSON" in violation({}, text).message


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (string(format="date"), '"2024-02-29"', '"2023-02-29"'),
        (string(nullable=True), "null", "1"),
        ({"type": "STRING", "required": True, "description": None}, '"a"', "1"),
        ({"minimum": 1, "exclusiveMinimum": True}, "2", "1"),
        (
            {"items": [DIGIT, {"$ref": "#/items/0"}], "additionalItems": False},
            "[1, 2]",
            "[1, 2, 3]",
        ),
        ({"$schema": "https://json-schema.org/draft-07/schema", "items": [DIGIT]}, "[1]", "[10]"),
        (
            {
                "$schema": "http://json-schema.org/draft-04/schema#",
                "maximum": 1,
                "exclusiveMaximum": True,
            },
            "0",
            "1",
        ),
        ({"dependencies": {"a": ["b"]}}, '{"a": 1, "b": 2}', '{"a": 1}'),
        ({"multipleOf": 0.01}, "19.99", "0.001"),
        (string(pattern="^[\\w-.]+\\_\\:$"), '"a-._:"', '"a"'),
        (string(pattern="^(?=a)(a+)+\\1$"), '"aa"', f'"{"a" * 60}b"'),
        (string(minLength=1), '"a"', '"\\ud800"'),
        ({"const": {"$ref": "data.json"}}, '{"$ref": "data.json"}', "{}"),
    ],
)
def test_drafts_and_habits(schema, good, bad):
    assert violation(schema, good) is None
    assert violation(schema, bad)


@pytest.mark.parametrize(
    "schema", [[], {"type": "text"}, {"minLength": "3"}, {"pattern": "("}, {"$ref": "#/gone"}]
)
def test_invalid_schemas(schema):
    with pytest.raises(GatewayError, match="schema") as caught:
        check_schema(schema)
    assert caught.value.status == 400


def test_nothing_is_fetched(tmp_path):
    (file := tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        relative = {"items": {"$id": url, "items": {"$ref": "other.json"}}}
        for schema in ({"$ref": url}, {"$ref": file.as_uri()}, relative):
            for use in (check_schema, compiled):
                with pytest.raises(GatewayError, match="schema"):
                    use(schema)
        check_schema({"$schema": url})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
