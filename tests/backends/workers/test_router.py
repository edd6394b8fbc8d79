"""A real llama-server router behind the gateway."""

import subprocess

import pytest

from tests.apis import test_every_api as apis
from tests.support import lab
from tests.support.sdk_turns import TURNS, chat_turn
from tests.support.servers import GATEWAY, GatewayServer, Server, scripted, write_ini


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    theirs, ours = tmp_path_factory.mktemp("router"), tmp_path_factory.mktemp("gateway")
    names = ("caller", "talker")
    models = {f"r-{name}": {"model": scripted(theirs, name, apis.REPLIES[name])} for name in names}
    argv = [lab.llama_server(lab.NEW_BUILD), "--models-preset", write_ini(theirs, models)]
    argv += ["--port", "{port}", "--api-key", "theirs", "--no-models-autoload"]
    with Server(argv, theirs / "router.log", {"LLAMA_CACHE": str(theirs)}) as router:
        at_router = {"url": router.url, "api-key": "theirs"}
        sections = {name: at_router | {"remote-model": f"r-{name}"} for name in names}
        sections["keyless"] = {"url": router.url, "remote-model": "r-talker"}
        # Under this name of the same machine, the gateway cannot read the model's file.
        afar = router.url.replace("127.0.0.1", "[::ffff:127.0.0.1]")
        sections["r-caller"] = at_router | {"url": afar}
        preset = write_ini(ours, sections)
        with GatewayServer(preset, "--api-key", "one", "--admin-key", "admin") as server:
            server.http.headers["x-api-key"] = "one"
            server.preset = preset
            yield server


@pytest.mark.parametrize("turn", TURNS)
def test_a_two_turn_tool_loop_in_the_rendered_dialect(gateway, turn):
    apis.test_a_two_turn_tool_loop_with_reasoning(gateway, turn, stream=True)
    assert gateway.models()["caller"]["dialect"] not in (None, "worker")


def test_a_router_on_another_machine_gives_the_same_turn(gateway):
    near, far = (chat_turn(gateway, name, [*apis.HELLO], False) for name in ("caller", "r-caller"))
    assert far == near


def test_a_missing_key_is_named(gateway):
    assert "API Key" in gateway.chat("keyless").json()["error"]["message"]


def test_upstream_names_the_model_to_the_router_and_is_for_admins(gateway):
    path, body = "/upstream/talker/tokenize", {"content": "ab"}
    assert gateway.http.post(path, json=body).status_code == 403
    assert gateway.http.post(path, json=body, headers={"x-api-key": "admin"}).json()["tokens"]


def test_doctor_says_what_it_found(gateway):
    command = [GATEWAY, "doctor", "--models-preset", gateway.preset]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    assert "a llama-server router, as r-caller" in said
