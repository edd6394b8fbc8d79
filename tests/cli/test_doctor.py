import json

import pytest
from click.testing import CliRunner

from backends.hardware import drivers
from gateway.cli.doctor import doctor
from tests.support import lab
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


def test_the_backend_setting_is_for_models_that_choose_none(run, llama_server, monkeypatch):
    monkeypatch.setenv("LLAMA_GATEWAY_BACKEND", "cuda")
    sections = {
        "plain": {},
        "own-backend": {"backend": "auto"},
        "own-device": {"device": "none"},
        "own-binary": {"binary": llama_server},
    }
    report = json.loads(run(sections, "--llama-server", llama_server, "--json").stdout)
    (error,) = (each for each in report["problems"] if each["severity"] == "error")
    assert error["message"].startswith("[plain] `backend = cuda` is not available")


def test_installs_nothing(run, tmp_path):
    result = run({"a": {}})
    assert (result.exit_code, "cpu build is installed on first use" in result.output) == (0, True)
    assert not (tmp_path / "cache").exists()


def test_a_missing_binary(run):
    result = run({"a": {}}, "--llama-server", "absent")
    assert (result.exit_code, "was not found" in result.output) == (1, True)


@pytest.fixture
def projector_warnings(run, llama_server, tmp_path):
    projector = tmp_path / "mmproj.gguf"
    projector.touch()

    def warnings():
        sections = {"sees": {"mmproj": projector}, "reads": {}}
        report = json.loads(run(sections, "--llama-server", llama_server, "--json").stdout)
        return [each for each in report["problems"] if "prompt caches" in each["message"]]

    return warnings


@pytest.mark.parametrize(
    ("build", "verdict"),
    [(8224, "loses"), (9222, "loses"), (0, "may lose"), (1, "may lose"), (11000, "may lose")],
)
def test_a_projector_on_a_build_that_cannot_save(projector_warnings, monkeypatch, build, verdict):
    monkeypatch.setattr("gateway.checkup.build_number", lambda _: build)
    monkeypatch.setattr("backends.workers.prompts.opening.own_command", lambda: "/env/gateway")
    (warning,) = projector_warnings()
    assert (warning["severity"], warning["model"]) == ("warning", "sees")
    assert warning["message"].startswith(f"[sees] {verdict} its prompt caches")
    assert "`/env/gateway install" in warning["message"]
    assert "`no-mmproj = true`" in warning["message"]


def test_a_projector_on_the_real_build(projector_warnings):
    assert bool(projector_warnings()) is (lab.NEW_BUILD != lab.SOURCE_BUILD)


def test_a_projector_on_a_build_that_saves(projector_warnings, monkeypatch):
    monkeypatch.setattr("gateway.checkup.build_number", lambda _: 12651)
    assert projector_warnings() == []


def test_a_projector_with_the_store_off(projector_warnings, monkeypatch):
    monkeypatch.setattr("gateway.checkup.build_number", lambda _: 9222)
    monkeypatch.setenv("LLAMA_GATEWAY_SLOT_CACHE_MIB", "0")
    assert projector_warnings() == []
