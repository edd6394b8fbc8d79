"""`launch`, with a stand-in that reports what it was given. `tests/real_agents` has real ones."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import click
import httpx
import psutil
import pytest

from gateway.cli.agents import claude_code, opencode
from gateway.cli.agents.target import Target
from tests.support import lab
from tests.support.servers import GATEWAY, free_port, scripted, wait_until, write_ini

TARGET = Target("http://127.0.0.1:1", "m", 32768)
STAND_IN = f"""#!{sys.executable}
import json, os, sys
print(json.dumps([sys.argv[1:], dict(os.environ)]), flush=True)
sys.stdin.read()
sys.exit(7)
"""


class Machine:
    """Has the stand-in as `claude`, and no gateway running."""

    def __init__(self, folder):
        model = scripted(folder, "model", "Hello there.")
        sizes = {"large": 32768, "small": 8192}
        self.preset = write_ini(
            folder, {name: {"model": model, "ctx-size": size} for name, size in sizes.items()}
        )
        (folder / "claude").write_text(STAND_IN)
        (folder / "claude").chmod(0o755)
        self.port = free_port()
        self.env = os.environ | {
            "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "ANTHROPIC_API_KEY": "for-another-provider",
            "LLAMA_GATEWAY_PORT": str(self.port),
            "LLAMA_GATEWAY_LLAMA_SERVER": lab.llama_server(),
        }

    @contextmanager
    def launch(self, *words):
        argv = [GATEWAY, "launch", "--models-preset", self.preset, "--no-discover", *words]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(argv, env=self.env, text=True, **pipes) as process:
            yield process

    def has_gateway(self):
        try:
            return httpx.get(f"http://127.0.0.1:{self.port}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_the_agent_gets_its_settings_and_arguments_and_gives_its_status(machine):
    with machine.launch("claude-code", "large", "--", "--url", "two words") as launch:
        args, env = json.loads(launch.stdout.readline())
        assert machine.has_gateway()
    assert launch.returncode == 7 and not machine.has_gateway()
    assert args == ["--settings", claude_code.NO_AUTO_MODE, "--url", "two words"]
    assert env["ANTHROPIC_BASE_URL"] == f"http://127.0.0.1:{machine.port}"
    assert env["ANTHROPIC_MODEL"] == "large" and "ANTHROPIC_API_KEY" not in env


@pytest.mark.slow
def test_a_context_that_is_too_small_is_refused_before_the_load(machine):
    with machine.launch("claude-code", "small") as launch:
        printed, complaint = launch.communicate()
    assert launch.returncode == 1 and not printed and not machine.has_gateway()
    assert "`ctx-size = 32768`" in complaint and "Loading" not in complaint


@pytest.mark.slow
def test_the_gateway_lasts_as_long_as_any_launch_even_one_that_is_killed(machine):
    with machine.launch("claude-code", "large") as first:
        assert first.stdout.readline()
        started = psutil.Process(first.pid).children(recursive=True)
        with machine.launch("claude-code", "large") as second:
            assert second.stdout.readline()
            assert "keeps running" in first.communicate()[1]
            assert machine.has_gateway()
            second.kill()
            wait_until(lambda: not any(map(is_running, started)))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_missing_agent_is_named_with_its_install_command(machine):
    machine.env["PATH"] = machine.env["HOME"]
    with machine.launch("codex") as launch:
        assert "npm install -g @openai/codex" in launch.communicate()[1]


@pytest.mark.parametrize(
    ("args", "users_mode", "flag"),
    [
        ([], "plan", "--settings"),
        (["--settings=mine.json"], None, "--managed-settings"),
        (["--permission-mode", "plan"], "auto", "--settings"),
        (["--permission-mode=auto"], None, None),
        ([], "auto", None),
    ],
)
def test_claude_code_loses_only_an_auto_mode_that_nobody_chose(tmp_path, args, users_mode, flag):
    settings = {"permissions": {"defaultMode": users_mode}}
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    given = claude_code.invocation(TARGET, args, {"CLAUDE_CONFIG_DIR": str(tmp_path)}).args
    assert given == [*([flag, claude_code.NO_AUTO_MODE] if flag else []), *args]


def test_opencode_keeps_the_permissions_that_its_variable_holds():
    users = {"permission": {"edit": "ask"}, "agent": {"build": {"permission": {"bash": "deny"}}}}
    env = opencode.invocation(TARGET, [], {opencode.CONFIG: json.dumps(users)}).env
    config = json.loads(env[opencode.CONFIG])
    assert config["permission"] == {"edit": "ask"}
    assert config["agent"]["build"] == {"permission": {"bash": "deny"}, "model": "llama-gateway/m"}
    with pytest.raises(click.ClickException, match="not a plain JSON object"):
        opencode.invocation(TARGET, [], {opencode.CONFIG: "{ // mine"})
