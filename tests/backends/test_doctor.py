import json

import pytest
from click.testing import CliRunner

from backends.hardware import drivers
from gateway.cli.doctor import doctor
from tests.support.servers import scripted, write_ini


@pytest.fixture
def run(tmp_path, monkeypatch, llama_server):
    model = scripted(tmp_path, "a", "Hi.")
    monkeypatch.setenv("LLAMA_GATEWAY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("LLAMA_GATEWAY_LLAMA_SERVER", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(drivers, "gpu_backends", lambda *_: [])

    def invoke(sections, *flags):
        preset = write_ini(
            tmp_path, {name: {"model": model} | keys for name, keys in sections.items()}
        )
        return CliRunner().invoke(
            doctor, ["--models-preset", str(preset), *flags], catch_exceptions=False
        )

    return invoke


def test_a_healthy_preset(run, llama_server):
    result = run({"a": {"backend": "cpu"}}, "--llama-server", llama_server)
    assert result.exit_code == 0
    assert "a: cpu; estimated" in result.output
    assert llama_server in result.output


def test_every_problem_is_reported(run, llama_server):
    sections = {
        "fine": {"backend": "cpu"},
        "gpu": {"backend": "cuda"},
        "huge": {"ctx-size": 2_000_000_000},
    }
    result = run(sections, "--llama-server", llama_server, "--json")
    report = json.loads(result.stdout)
    errors = {
        problem["model"]: problem["message"]
        for problem in report["problems"]
        if problem["severity"] == "error"
    }
    assert result.exit_code == 1
    assert errors.keys() == {"gpu", "huge"}
    assert "NVIDIA driver" in errors["gpu"]
    assert "lower `ctx-size`" in errors["huge"]
    assert 0 < report["models"]["fine"]["needs"]["host"] < report["host"]["total"]


def test_installs_nothing(run, tmp_path):
    result = run({"a": {}})
    assert (result.exit_code, "cpu build is installed on first use" in result.output) == (0, True)
    assert not (tmp_path / "cache").exists()


def test_a_missing_binary(run):
    result = run({"a": {}}, "--llama-server", "absent")
    assert (result.exit_code, "was not found" in result.output) == (1, True)
