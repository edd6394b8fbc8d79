"""The OpenAPI schema, against the answers of an app in this process."""

import re

import pytest
from jsonschema import Draft202012Validator
from litestar.testing import TestClient

from gateway.app import create_app
from gateway.chat.events import Finish, Usage
from gateway.core import Gateway
from gateway.observe.trace import Output, Received, Trace
from gateway.presets.configured import configured_catalog
from gateway.settings import Settings

KEY = "a-key-for-the-schema-tests"
ANSWERS = {
    "/health": "/health",
    "/v1/models": "/v1/models",
    "/v1/models/{name}": "/v1/models/org/small",
    "/props": "/props",
    "/admin/workers": "/admin/workers",
    "/admin/logs": "/admin/logs?model=org/small",
    "/admin/requests": "/admin/requests",
    "/admin/requests/{id}": "/admin/requests/seen",
    "/console/caller": "/console/caller",
    "/api/tags": "/api/tags",
    "/api/ps": "/api/ps",
    "/api/version": "/api/version",
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openapi")
    presets = folder / "models.ini"
    presets.write_text(f"[org/small]\nmodel = {folder}/a.gguf\n[other]\nmodel = {folder}/b.gguf\n")
    settings = Settings(models_preset=presets, admin_key=KEY, cache_dir=folder)
    gateway = Gateway(settings, configured_catalog(settings))
    seen = Trace(
        id="seen",
        output=Output(finishes=[Finish("stop", Usage(prompt=3))]),
        received=Received(is_for_a_model=True),
    )
    gateway.inspector.record(seen, "")
    with TestClient(create_app(gateway)) as client:
        client.headers["x-api-key"] = KEY
        yield client


@pytest.fixture(scope="module")
def schema(client):
    return client.get("/openapi.json").json()


def check(schema, message, value):
    declared = message["content"]["application/json"]["schema"]
    Draft202012Validator(declared | {"components": schema["components"]}).validate(value)


def test_the_schema_needs_a_key_and_has_no_page(client):
    assert client.get("/openapi.json", headers={"x-api-key": "wrong"}).status_code == 401
    assert client.get("/schema").status_code == 404


def test_each_type_is_a_valid_schema_and_each_reference_resolves(client, schema):
    components = schema["components"]["schemas"]
    for component in components.values():
        Draft202012Validator.check_schema(component)
    references = re.findall(r'"\$ref":"([^"]+)"', client.get("/openapi.json").text)
    assert set(references) == {f"#/components/schemas/{name}" for name in components}
    assert all(re.fullmatch(r"[\w.-]+", name) for name in components)


def test_each_operation_has_a_summary_and_its_parameters(schema):
    for path, operations in schema["paths"].items():
        for operation in operations.values():
            assert operation["summary"], path
            in_path = [each["name"] for each in operation["parameters"] if each["in"] == "path"]
            assert in_path == re.findall(r"{(\w+)}", path)
    (model,) = schema["paths"]["/admin/logs"]["get"]["parameters"]
    assert (model["name"], model["in"]) == ("model", "query")


@pytest.mark.parametrize(("path", "url"), ANSWERS.items())
def test_an_answer_fits_its_schema(client, schema, path, url):
    answer = client.get(url)
    assert answer.status_code == 200, answer.text
    check(schema, schema["paths"][path]["get"]["responses"]["200"], answer.json())


@pytest.mark.parametrize(
    ("path", "body"), [("/api/show", {"model": "other"}), ("/admin/capture", {"capture": False})]
)
def test_a_body_and_its_answer_fit_their_schemas(client, schema, path, body):
    operation = schema["paths"][path]["post"]
    check(schema, operation["requestBody"], body)
    check(schema, operation["responses"]["200"], client.post(path, json=body).json())
