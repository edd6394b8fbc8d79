import json
from importlib.metadata import version

import pytest
from click.testing import CliRunner

from backends.programs.instructions import build_number
from gateway.cli.client import Client
from gateway.cli.doctor import doctor
from tests.support import lab
from tests.support.ports import free_port
from tests.support.servers import GatewayServer, scripted, write_ini

CARD = "CUDA0: Card of the gateway (24000 MiB, 23000 MiB free)"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """With a card that only its own environment shows."""
    folder = tmp_path_factory.mktemp("doctor")
    binary = folder / "llama-server"
    binary.write_text(
        f'#!/bin/sh\n[ "$1" = --list-devices ] && echo "  $CARD" && exit\n'
        f'exec {lab.llama_server()} "$@"\n'
    )
    binary.chmod(0o755)
    sections = {name: {"model": scripted(folder, name, "Hi.")} for name in ("busy", "idle")}
    env = {
        "LLAMA_GATEWAY_LLAMA_SERVER": str(binary),
        "LLAMA_GATEWAY_CACHE_DIR": str(folder / "cache"),
        "LLAMA_GATEWAY_BACKEND": "cpu",
        "CARD": CARD,
    }
    with GatewayServer(write_ini(folder, sections), env=env) as server:
        assert server.chat("busy").is_success
        server.binary = str(binary)
        yield server


@pytest.fixture
def run(gateway, tmp_path, monkeypatch):
    """From a shell whose settings name another binary and another model."""
    preset = write_ini(tmp_path, {"other": {"model": scripted(tmp_path, "other", "Hi.")}})
    monkeypatch.setenv("LLAMA_GATEWAY_MODELS_PRESET", str(preset))
    monkeypatch.setenv("LLAMA_GATEWAY_LLAMA_SERVER", lab.llama_server())
    monkeypatch.setenv("LLAMA_GATEWAY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("LLAMA_GATEWAY_PORT", str(gateway.port))
    return lambda *words: CliRunner().invoke(doctor, words, catch_exceptions=False)


def test_it_describes_the_running_gateway(run, gateway):
    result = run()
    assert result.exit_code == 0
    assert result.stdout.startswith(f"This describes the gateway that is running at {gateway.url}.")
    assert f"Version: {version('llama-gateway')}" in result.stdout
    assert f"{gateway.binary} (build {build_number(lab.llama_server())})" in result.stdout
    assert "CUDA0: Card of the gateway" in result.stdout
    assert "busy: loaded on cpu, " in result.stdout
    assert "idle: unloaded; cpu; estimated " in result.stdout
    assert "other:" not in result.stdout
    assert gateway.loaded() == {"busy"}


def test_both_reports_have_one_shape(run, gateway):
    running, local = (json.loads(run("--json", *words).stdout) for words in ([], ["--local"]))
    assert running.keys() == local.keys()
    assert (running["describes"], running["url"]) == ("gateway", gateway.url)
    assert (local["describes"], list(local["models"])) == ("shell", ["other"])
    assert running["models"]["busy"]["binary"] == gateway.binary
    assert [row["state"] for row in running["workers"]] == ["loaded", "unloaded"]


def test_a_flag_asks_about_this_shell(run):
    said = run("--backend", "cpu").stdout
    assert "would start from this shell. No gateway was asked." in said
    assert "other: cpu" in said


def test_with_no_gateway_it_describes_this_shell(run, monkeypatch):
    port = free_port()
    monkeypatch.setenv("LLAMA_GATEWAY_PORT", str(port))
    assert f"this shell. No gateway answers at http://127.0.0.1:{port}." in run().stdout
    named = run("--url", f"http://127.0.0.1:{port}")
    assert (named.exit_code, named.stdout) == (1, "")


def test_it_needs_the_admin_token_or_key(run, gateway, tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_GATEWAY_STATE_DIR", str(tmp_path / "another-user"))
    refused = run()
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert "doctor --local" in refused.stderr
    monkeypatch.setenv("LLAMA_GATEWAY_ADMIN_KEY", gateway.token)
    assert "busy: loaded" in run().stdout


def test_the_troubles_of_workers_are_problems(run, monkeypatch):
    call = Client.call

    def with_troubles(client, path, body=None):
        answer = call(client, path, body)
        if path == "/admin/workers":
            answer["workers"][0]["placement_warning"] = "3 of 9 layers are on the CPU"
            answer["workers"][1]["error"] = "it ran out of memory"
        return answer

    monkeypatch.setattr(Client, "call", with_troubles)
    result = run()
    assert "warning: [busy] 3 of 9 layers are on the CPU" in result.stdout
    assert "error: [idle] it ran out of memory" in result.stdout
    assert result.exit_code == 1
