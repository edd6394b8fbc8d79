"""`service install` and `uninstall`. systemd parses the unit, but none runs it."""

import os
import re
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from gateway.cli.service.unit import unit_text
from tests.support.ports import free_port
from tests.support.servers import CHAT, HELLO, Server, scripted, write_ini

DUMP_ESCAPES = {"n": "\n", "$": "$", "`": "`"}
AWKWARD = """it's "50%h" $HOME `id` [é] \\"""


@pytest.fixture
def home(tmp_path, monkeypatch, llama_server):
    """No systemd can be reached from here, so the tester's own is never changed."""
    (folder := tmp_path / "home").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("DBUS_SESSION_BUS_ADDRESS", raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder))
    monkeypatch.setenv("LLAMA_GATEWAY_CACHE_DIR", str(folder / "cache"))
    monkeypatch.setenv("LLAMA_GATEWAY_LLAMA_SERVER", llama_server)
    monkeypatch.setenv("LLAMA_GATEWAY_PORT", str(free_port()))
    (folder / "m.ini").write_text("[far]\nurl = http://127.0.0.1:1\n")
    return folder


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """What a stand-in for `systemctl` was asked. Its service is never active."""
    script = tmp_path / "systemctl"
    script.write_text('#!/bin/sh\necho "$*" >> "$0.log"\ntest "$2" != is-active\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return lambda: Path(f"{script}.log").read_text().splitlines()


def service(*words):
    return CliRunner().invoke(main, ["service", *map(str, words)], catch_exceptions=False)


def files(home):
    return home / "systemd/user/llama-gateway.service", home / "llama-gateway/service.env"


def variables(home):
    """Within double quotes, systemd reads a value as a shell does."""
    argv = ["/bin/sh", "-ac", '. "$0"; /usr/bin/env -0', files(home)[1]]
    listed = subprocess.run(argv, env={}, capture_output=True, check=True).stdout.decode()
    return dict(entry.split("=", 1) for entry in listed.split("\0") if entry)


def as_systemd_reads(unit):
    if not (shutil.which("systemd-analyze") or os.environ.get("CI")):
        pytest.skip("needs systemd-analyze on PATH")
    argv = ["systemd-analyze", "--user", "verify", unit]
    verdict = subprocess.run(argv, capture_output=True, text=True)
    assert verdict.returncode == 0 and unit.name not in verdict.stderr, verdict.stderr
    env = os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}
    dump = subprocess.run(argv, capture_output=True, text=True, env=env).stdout
    keys = dict(re.findall(r"(?m)^\s*(\w+): (.*)", dump))
    line = re.search(r"-> ExecStart:\s+Command Line: (.*)", dump)[1]
    # The dump quotes as a shell does, but with C's escapes. A start turns $$ into $.
    line = re.sub(r"\\(.)", lambda match: DUMP_ESCAPES.get(match[1], match[0]), line)
    words = shlex.split(line)
    assert not any("$" in word.replace("$$", "") for word in words)
    return keys, [word.replace("$$", "$") for word in words]


def test_systemd_reads_back_awkward_paths_and_words(home):
    folder = home / AWKWARD
    argv = [str(folder / "llama-gateway"), "serve", "--", AWKWARD, ";", "a\nb", "${HOME}"]
    unit = home / "awkward.service"
    unit.write_text(unit_text(argv, folder, home / "a%h [b]*/service.env", 90))
    keys, words = as_systemd_reads(unit)
    assert words == ["/bin/sh", "-c", 'exec "$@"', "sh", *argv]
    assert Path(keys["WorkingDirectory"]) == folder
    assert keys["EnvironmentFile"] == rf"{home}/a%h \[b]\*/service.env"


def test_a_folder_cannot_add_a_line_to_the_unit():
    with pytest.raises(click.ClickException, match="use another folder"):
        unit_text(["/bin/true"], Path("/a\nRestart=no"), Path("/b"), 90)


def test_secrets_are_only_in_a_private_file(home, monkeypatch):
    (home / "m.yaml").write_text(
        "models:\n  far:\n    url: http://127.0.0.1:1\n    api-key: ${FAR}\n"
    )
    for name in ("FAR", "HF_TOKEN", "LLAMA_API_KEY", "UNRELATED"):
        monkeypatch.setenv(name, f"secret-{name}")
    monkeypatch.setenv("HF_HOME", f"{AWKWARD}\n#")
    keys = ["--api-key", "secret-1", "--api-key", "secret-$2"]
    done = service("install", "m.yaml", "--no-start", "--no-discover", *keys)
    unit, environment = files(home)
    assert done.exit_code == 0 and "enable-linger" in done.stdout
    assert "secret-" not in unit.read_text() + done.output
    assert environment.stat().st_mode & 0o777 == 0o600
    assert "UNRELATED" not in (written := variables(home))
    assert written.items() >= {
        ("LLAMA_GATEWAY_API_KEY", "secret-1,secret-$2"),
        ("LLAMA_GATEWAY_MODELS_PRESET", str(home / "m.yaml")),
        ("LLAMA_GATEWAY_DISCOVER", "False"),
        ("HF_HOME", f"{AWKWARD}\n#"),
        *((name, f"secret-{name}") for name in ("FAR", "HF_TOKEN", "LLAMA_API_KEY")),
    }


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--models-preset", "gone.ini"], "gone.ini"),
        (["m.ini", "--keys-file", "gone.yaml"], "gone.yaml"),
        (["m.ini", "--ssl-cert-file", "a.pem"], "--ssl-key-file"),
        (["m.ini", "--port", "many"], "--port"),
        (["m.ini", "--", "-hft", "x"], "HF_TOKEN"),
        (["m.ini", "--", "--api-key=x"], "before the --"),
    ],
)
def test_what_could_not_be_served_is_not_installed(home, words, cause):
    done = service("install", "--no-start", *words)
    assert done.exit_code and cause in done.stderr
    assert not any(path.exists() for path in files(home))


def test_a_port_that_is_taken_is_reported(home, calls):
    with socket.create_server(("127.0.0.1", 0)) as other:
        done = service("install", "m.ini", "--port", other.getsockname()[1])
    assert "cannot listen" in done.stderr and not files(home)[0].exists()


def test_keys_are_replaced_only_by_force(home):
    install = ["install", "m.ini", "--no-start"]
    assert [service(*install, "--api-key", "k").exit_code for _ in range(2)] == [0, 0]
    assert "--force" in service(*install).stderr
    assert variables(home)["LLAMA_GATEWAY_API_KEY"] == "k"
    assert service(*install, "--force", "--drain-seconds", 600).exit_code == 0
    assert "LLAMA_GATEWAY_API_KEY" not in variables(home)
    assert "TimeoutStopSec=660\n" in files(home)[0].read_text()


def test_install_starts_it_and_uninstall_stops_it(home, calls):
    assert [service(*words).exit_code for words in (["install", "m.ini"], ["uninstall"])] == [0, 0]
    assert calls()[1:] == [
        f"--user enable {files(home)[0]}",
        "--user restart llama-gateway.service",
        "--user disable --now llama-gateway.service",
        "--user daemon-reload",
    ]
    assert not any(path.exists() for path in files(home))


def test_a_unit_of_the_users_own_stays(home):
    unit = files(home)[0]
    unit.parent.mkdir(parents=True)
    unit.write_text("[Service]\n")
    assert service("install", "m.ini", "--no-start").exit_code == 1
    assert service("uninstall").exit_code == 1 and unit.read_text() == "[Service]\n"


@pytest.mark.skipif(not shutil.which("systemctl"), reason="needs systemctl on PATH")
def test_a_systemd_out_of_reach_is_reported(home):
    done = service("install", "m.ini")
    assert done.exit_code == 1 and "was not started" in done.stderr
    assert "was not stopped" in service("uninstall").stderr
    assert not any(os.path.lexists(path) for path in files(home))


@pytest.mark.slow
def test_the_units_command_serves_with_only_its_own_variables(home, monkeypatch):
    model = scripted(home, "qwen", "Hm.\n</think>\n\nHi.")
    preset = write_ini(home, {"qwen": {"model": os.path.relpath(model)}})
    words = [preset, "--api-key", "k$1", "--no-start", "--", "--ctx-size", 1024]
    assert service("install", *words).exit_code == 0
    keys, command = as_systemd_reads(files(home)[0])
    monkeypatch.chdir(keys["WorkingDirectory"])
    argv = ["env", "-i", f"HOME={home}", *map("=".join, variables(home).items()), *command]
    with Server(argv, home / "log", port=int(os.environ["LLAMA_GATEWAY_PORT"])) as gateway:
        body = {"model": "qwen", "messages": HELLO, "temperature": 0}
        assert gateway.http.post(CHAT, json=body).status_code == 401
        answer = gateway.http.post(CHAT, json=body, headers={"x-api-key": "k$1"})
        assert answer.json()["choices"][0]["message"]["content"] == "Hi."
