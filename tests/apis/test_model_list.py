"""What /v1/models tells each kind of client, before a load and after."""

from dataclasses import replace

import anthropic
import pytest
from litestar.testing import TestClient

from gateway.app import create_app
from gateway.core import Gateway
from gateway.presets.catalog import Catalog
from gateway.presets.configured import configured_catalog
from gateway.settings import Settings
from tests.support.projector import write_projector
from tests.support.servers import GatewayServer, scripted, write_ini

EXPECTED = {"split": (2048, ["text"]), "capped": (1024, ["text"]), "sees": (512, ["text", "image"])}


def abilities(gateway):
    return {
        name: (model["meta"]["n_ctx"], model["architecture"]["input_modalities"])
        for name, model in gateway.models().items()
    }


def test_a_load_confirms_what_the_headers_told(tmp_path):
    model = scripted(tmp_path, "m", "Hi.")
    sections = {
        "*": {"model": model, "threads": 1},
        "split": {"ctx-size": 4096, "parallel": 2},
        "capped": {"max-ctx-size": 1024},
        "sees": {"ctx-size": 512, "mmproj": write_projector(model)},
    }
    with GatewayServer(write_ini(tmp_path, sections)) as gateway:
        assert abilities(gateway) == EXPECTED and not gateway.loaded()
        for name in EXPECTED:
            assert gateway.chat(name).status_code == 200
        assert abilities(gateway) == EXPECTED
        client = anthropic.Anthropic(base_url=gateway.url, api_key="none", max_retries=0)
        page = client.models.list()
        assert (page.has_more, page.first_id, page.last_id) == (False, "split", "sees")
        for listed in gateway.models().values():
            anthropic.types.ModelInfo.model_validate(listed)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listing")
    sections = {"*": {"model": scripted(folder, "m", "Hi.")}}
    sections |= {name: {"temp": 0} for name in ("plain", "hidden", "twin", "twin:latest")}
    settings = Settings(
        models_preset=write_ini(folder, sections), admin_key="a", api_key="u", cache_dir=folder
    )
    read = configured_catalog(settings)
    hidden = read.presets["hidden"]
    profile = replace(hidden.profile, display_name="Draft", description="Small.", unlisted=True)
    catalog = Catalog(read.presets | {"hidden": replace(hidden, profile=profile)}, read.workers)
    with TestClient(create_app(Gateway(settings, catalog))) as client:
        client.headers["x-api-key"] = "a"
        yield client


def test_an_unlisted_model_is_shown_only_by_name_or_to_an_admin(client):
    def lists_it(query, key):
        listing = client.get(f"/v1/models{query}", headers={"x-api-key": key}).json()
        return "hidden" in [model["id"] for model in listing["data"]]

    assert lists_it("?all=true", "a") and not lists_it("", "a") and not lists_it("?all=true", "u")
    shown = client.get("/v1/models/hidden:latest", headers={"x-api-key": "u"}).json()
    assert (shown["name"], shown["display_name"]) == ("Draft", "Draft")
    assert (shown["description"], shown["meta"]["n_ctx"]) == ("Small.", 131072)


def test_a_tag_is_added_only_where_it_names_the_same_model(client):
    tags = {tag["name"]: tag["model"] for tag in client.get("/api/tags").json()["models"]}
    assert tags == {"plain": "plain:latest", "twin": "twin", "twin:latest": "twin:latest"}


def test_codex_finds_a_model_by_any_name_that_it_is_given(client):
    def catalog(query=""):
        answer = client.get(f"/v1/codex/models?client_version=1{query}", headers={"x-api-key": "u"})
        return {entry["slug"]: entry for entry in answer.json()["models"]}

    assert list(catalog()) == ["plain", "twin", "twin:latest"]
    plain, hidden = map(catalog("&model=hidden:latest").get, ("plain", "hidden:latest"))
    assert (plain["visibility"], hidden["visibility"]) == ("list", "hide")
    assert (hidden["context_window"], hidden["input_modalities"]) == (131072, ["text"])
    assert plain["apply_patch_tool_type"] == "freeform" and plain["base_instructions"]
    assert client.get("/v1/codex/models?model=absent").status_code == 404
