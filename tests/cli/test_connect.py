import json
import subprocess
import tomllib

import pytest
from click.testing import CliRunner

from gateway.cli.agents.table import AGENTS
from gateway.cli.agents.target import Target
from gateway.cli.connect import connect
from tests.support.servers import GatewayServer, free_port, scripted, write_ini

ODD_NAME = 'org/it\'s "$(echo x)" \\ 模型🦙:Q4'
SECRET = "a-secret-key"


@pytest.fixture(autouse=True)
def no_agent_is_installed(monkeypatch):
    monkeypatch.setattr("gateway.cli.agents.codex.own_prompt", lambda: None)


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
    sizes = {"org/split:Q4": 65536, "small": 16384, "trained": 0, "too-long": 1 << 20}
    return write_ini(
        folder,
        {name: {"model": model, "ctx-size": size, "parallel": 2} for name, size in sizes.items()},
    )


@pytest.mark.parametrize(
    ("model", "size"), [("org/split:Q4", 32768), ("trained", 65536), ("too-long", 131072)]
)
def test_the_preset_alone_gives_the_context_of_one_slot(preset, model, size):
    assert context(model, "--models-preset", preset) == size


def test_the_preset_alone_obeys_its_cap_on_the_context(tmp_path):
    capped = {"*": {"max-ctx-size": 20480}, "m": {"model": scripted(tmp_path, "m", "Hi.")}}
    assert context("--models-preset", write_ini(tmp_path, capped)) == 20480


def test_a_running_gateway_gives_the_context_and_no_key_is_printed(preset):
    with GatewayServer(preset, env={"LLAMA_GATEWAY_API_KEY": SECRET}) as gateway:
        assert context("too-long", "--url", gateway.url) == 131072
        # Builds differ in whether slots divide the trained context, so the worker is asked.
        told = context("trained", "--url", gateway.url)
        props = gateway.http.get("/props?model=trained", headers={"x-api-key": SECRET}).json()
        assert told == props["default_generation_settings"]["n_ctx"]
        for client in AGENTS:
            printed = run(client, "org/split:Q4", "--url", gateway.url).output
            assert gateway.url in printed and SECRET not in printed
            assert ("OUTPUT_TOKENS=8192" if client == "claude-code" else "32768") in printed
        assert "Name a MODEL: org/split:Q4, small" in run("codex", "--url", gateway.url).output


@pytest.mark.parametrize(
    ("agent", "least"), [("claude-code", 32768), ("codex", 16384), ("opencode", 16384)]
)
def test_a_context_that_is_too_small_is_refused(preset, agent, least):
    result = run(agent, "small", "--models-preset", preset)
    assert result.exit_code == 1 and not result.stdout
    assert "'small' has 8192" in result.stderr and f"`ctx-size = {least}`" in result.stderr


def test_each_agent_waits_a_day_for_a_slow_machine(preset):
    def printed(agent):
        return run(agent, "trained", "--models-preset", preset).stdout

    day = 86_400_000
    assert f"API_TIMEOUT_MS={day}\n" in printed("claude-code")
    provider = tomllib.loads(printed("codex"))["model_providers"]["llama-gateway"]
    assert provider["stream_idle_timeout_ms"] == day
    provider = json.loads(printed("opencode"))["provider"]["llama-gateway"]
    assert provider["options"]["timeout"] == provider["options"]["chunkTimeout"] == day


def test_mistakes_are_explained(preset):
    assert "has no model 'other'" in run("codex", "other", "--models-preset", preset).output
    assert "no gateway answers" in run("codex", "--url", f"http://127.0.0.1:{free_port()}").output


def test_names_survive_each_format():
    printed = {
        name: agent.settings(Target("http://127.0.0.1:1", ODD_NAME, 32768))
        for name, agent in AGENTS.items()
    }
    assert tomllib.loads(printed["codex"])["model"] == ODD_NAME
    assert list(json.loads(printed["opencode"])["provider"]["llama-gateway"]["models"]) == [
        ODD_NAME
    ]
    for client, variable in (("claude-code", "ANTHROPIC_MODEL"), ("open-webui", "DEFAULT_MODELS")):
        script = f'{printed[client]}\nprintf %s "${variable}"'
        assert subprocess.check_output(["sh", "-c", script], text=True) == ODD_NAME
