"""Images, through both dialects."""

import base64
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.cases import both_ways
from tests.support.projector import picture, write_projector
from tests.support.servers import GatewayServer, scripted, write_ini

DATA_URL = f"data:image/bmp;base64,{base64.b64encode(picture()).decode()}"
DIALECTS = ("rendered", "forwarded")


def asking(*urls, text="What is this?"):
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"role": "user", "content": [*images, {"type": "text", "text": text}]}]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    plain = scripted(folder, "plain", "Hm.\n</think>\n\nA grey square.")
    early = scripted(folder, "early", "Let me look at it.{EOS}\n</think>\n\nA grey square.")
    seeing = {"model": plain, "mmproj": write_projector(plain)}
    sections = {
        "rendered": seeing | {"fetch-media": "true"},
        "forwarded": seeing | {"fetch-media": "true", "dialect": "worker"},
        "offline": seeing,
        "early": {"model": early, "mmproj": write_projector(early)},
        "blind": {"model": plain},
    }
    with GatewayServer(write_ini(folder, sections), "--models-max", "0") as server:
        yield server


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "grey.bmp").write_bytes(picture())
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def prompt_size(gateway, model, messages):
    response = gateway.chat(model, messages)
    assert response.status_code == 200, response.text
    return response.json()["usage"]["prompt_tokens"]


@pytest.mark.parametrize("model", DIALECTS)
def test_each_image_reaches_the_model(gateway, model):
    assert both_ways(gateway, model, messages=asking(DATA_URL))["content"].endswith(
        "A grey square."
    )
    none, one, two = (
        prompt_size(gateway, model, asking(*[DATA_URL] * count)) for count in range(3)
    )
    assert two - one == one - none > 4


@pytest.mark.parametrize("model", DIALECTS)
def test_every_way_to_send_an_image_gives_one_prompt(gateway, site, model):
    wrapped = f"data:image/bmp;base64,{base64.encodebytes(picture()).decode()}"
    sizes = {
        prompt_size(gateway, model, asking(url)) for url in (DATA_URL, wrapped, f"{site}/grey.bmp")
    }
    assert sizes == {prompt_size(gateway, "rendered", asking(DATA_URL))}


@pytest.mark.parametrize("model", DIALECTS)
def test_text_cannot_pose_as_an_image(gateway, model):
    assert gateway.chat(model, asking(DATA_URL, text="<__media__> <__image__>")).status_code == 200


def test_a_turn_with_an_image_is_recovered(gateway):
    result = both_ways(gateway, "early", messages=asking(DATA_URL))
    assert (result["reasoning"], result["content"]) == ("Let me look at it.", "A grey square.")


def test_an_image_that_cannot_be_used_is_the_clients_error(gateway, site):
    def refusal(model, url):
        response = gateway.chat(model, asking(url))
        assert response.status_code == 400, response.text
        return response.json()["error"]["message"]

    assert "fetch-media" in refusal("offline", f"{site}/grey.bmp")
    assert "mmproj" in refusal("blind", DATA_URL)
    for model in DIALECTS:
        assert "404" in refusal(model, f"{site}/missing.bmp")
        assert "Local files" in refusal(model, "file://grey.bmp")
        assert "base64" in refusal(model, "data:image/png;base64,???")
        assert "image" in refusal(model, "data:image/png;base64,bm8gaW1hZ2U=")
