import json
import subprocess
import tomllib

import pytest
from click.testing import CliRunner

from gateway.cli.connect import CLIENTS, Target, connect
from tests.support.servers import GatewayServer, free_port, scripted, write_ini

ODD_NAME = 'org/it\'s "$(echo x)" \\ 模型🦙:Q4'
SECRET = "a-secret-key"


def run(*arguments):
    return CliRunner().invoke(
        connect, [str(word) for word in arguments], env={"LLAMA_GATEWAY_API_KEY": SECRET}
    )


def context(*arguments):
    result = run("codex", *arguments)
    assert result.exit_code == 0, result.output
    return tomllib.loads(result.stdout)["model_context_window"]


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("connect")
    model = scripted(folder, "model", "Hello there.")
    sizes = {"org/split:Q4": 8192, "trained": 0, "too-long": 1 << 20}
    return write_ini(
        folder,
        {name: {"model": model, "ctx-size": size, "parallel": 2} for name, size in sizes.items()},
    )


@pytest.mark.parametrize(
    ("model", "size"), [("org/split:Q4", 4096), ("trained", 65536), ("too-long", 131072)]
)
def test_the_preset_alone_gives_the_context_of_one_slot(preset, model, size):
    assert context(model, "--models-preset", preset) == size


def test_the_preset_alone_obeys_its_cap_on_the_context(tmp_path):
    capped = {"*": {"max-ctx-size": 4096}, "m": {"model": scripted(tmp_path, "m", "Hi.")}}
    assert context("--models-preset", write_ini(tmp_path, capped)) == 4096


def test_a_running_gateway_gives_the_context_and_no_key_is_printed(preset):
    with GatewayServer(preset, env={"LLAMA_GATEWAY_API_KEY": SECRET}) as gateway:
        assert context("trained", "--url", gateway.url) == 65536
        for client in CLIENTS:
            printed = run(client, "org/split:Q4", "--url", gateway.url).output
            assert gateway.url in printed and "4096" in printed and SECRET not in printed
        assert "Name a MODEL: org/split:Q4, trained" in run("codex", "--url", gateway.url).output


def test_mistakes_are_explained(preset):
    assert "has no model 'other'" in run("codex", "other", "--models-preset", preset).output
    assert "no gateway answers" in run("codex", "--url", f"http://127.0.0.1:{free_port()}").output


def test_names_survive_each_format():
    printed = {
        name: settings(Target("http://127.0.0.1:1", ODD_NAME, 4096))
        for name, (_, settings) in CLIENTS.items()
    }
    assert tomllib.loads(printed["codex"])["model"] == ODD_NAME
    assert list(json.loads(printed["opencode"])["provider"]["llama-gateway"]["models"]) == [
        ODD_NAME
    ]
    for client, variable in (("claude-code", "ANTHROPIC_MODEL"), ("open-webui", "DEFAULT_MODELS")):
        script = f'{printed[client]}\nprintf %s "${variable}"'
        assert subprocess.check_output(["sh", "-c", script], text=True) == ODD_NAME
