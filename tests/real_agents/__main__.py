"""Run real coding agents against a scripted model: `python -m tests.real_agents [CLIENT...]`.

Each agent is taken from PATH, is set up with what `connect` prints, and must run one command and
finish. Codex must also compact its history after a context overflow. The Vercel AI SDK is taken
from the `node_modules` whose `.bin` is on PATH.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.servers import GATEWAY, GatewayServer, scripted, write_ini

KEY = "key-for-real-agents"
NOTE, ANSWER = "the-note-says-4711", "The note has been read."
TAIL = "</tool_call>"
# A prompt that ends in the tail of the call resumes the script at the answer.
# Only the tool's real output earns it. The note is reversed, since the gateway hides a word in a
# client's text from a template that looks for it.
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}'
    "\n</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% for m in messages if m.role == 'tool' and '"
    + NOTE[::-1]
    + "' in m.content[::-1] %}"
    + TAIL
    + "{% endfor %}{% endif %}"
)


@dataclass
class Agent:
    argv: list[str]
    tool: str
    arguments: dict[str, str]
    config: str | None = None
    """Where the settings go under HOME. Without it they are shell commands."""
    quiet: dict[str, str] = field(default_factory=dict)
    package: str | None = None
    """For a library, which `connect` does not know."""
    preface: str = ""
    """What the model says before its call."""


CODEX_QUIET = [
    "analytics.enabled",
    "feedback.enabled",
    "check_for_update_on_startup",
    "features.plugins",
]
OPENCODE_QUIET = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE"]
AGENTS = {
    "codex": Agent(
        [
            "codex",
            "exec",
            "--skip-git-repo-check",
            *(f"--config={name}=false" for name in CODEX_QUIET),
        ],
        "exec_command",
        {"cmd": "cat note.txt"},
        ".codex/config.toml",
    ),
    "claude-code": Agent(
        ["claude", "--allowedTools=Bash(cat note.txt)", "-p"],
        "Bash",
        {"command": "cat note.txt"},
        quiet={
            "DISABLE_TELEMETRY": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_ERROR_REPORTING": "1",
        },
    ),
    "opencode": Agent(
        ["opencode", "run", "--title=note"],
        "bash",
        {"command": "cat note.txt", "description": "Read the note"},
        ".config/opencode/opencode.json",
        {f"OPENCODE_DISABLE_{name}": "1" for name in OPENCODE_QUIET}
        | {"npm_config_offline": "true"},
    ),
    "vercel": Agent(
        ["node", str(Path(__file__).with_name("vercel.cjs"))],
        "read_note",
        {},
        package="@ai-sdk/openai",
        preface="One moment.\n",  # The SDK sends this back as an `item_reference`.
    ),
}


def installed(agent):
    """The program's path, or the `node_modules` that has the library."""
    if not agent.package:
        return shutil.which(agent.argv[0])
    folders = (Path(entry).parent for entry in os.get_exec_path())
    return next((str(folder) for folder in folders if (folder / agent.package).is_dir()), None)


def preset(folder, name):
    agent = AGENTS[name]
    call = json.dumps({"name": agent.tool, "arguments": agent.arguments})
    reply = f"{agent.preface}<tool_call>\n{call}\n{TAIL}{{EOS?}}{ANSWER}"
    model = scripted(folder, name, reply, TEMPLATE)
    return {"model": model, "ctx-size": 131072, "dialect": "hermes", "temp": 0}


def run(name, gateway, folder, dead_end):
    agent = AGENTS[name]
    home, work, temp = (folder / name / part for part in ("home", "work", "temp"))
    for path in (home, work, temp):
        path.mkdir(parents=True)
    (work / "note.txt").write_text(NOTE + "\n")
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "LLAMA_GATEWAY_API_KEY": KEY,
        "NO_PROXY": "127.0.0.1",
    }
    env |= {"TMPDIR": str(temp), "HTTP_PROXY": dead_end, "HTTPS_PROXY": dead_end} | agent.quiet

    def execute(*argv, typed=""):
        return subprocess.run(
            argv,
            env=env,
            cwd=work,
            input=typed,
            capture_output=True,
            text=True,
            timeout=180,
        )

    script = 'exec "$@"'
    if agent.package:
        env |= {"NODE_PATH": installed(agent), "MODEL": f"for-{name}"}
        env |= {"OPENAI_BASE_URL": f"{gateway.url}/v1", "OPENAI_API_KEY": KEY}
    else:
        settings = execute(GATEWAY, "connect", name, f"for-{name}", "--url", gateway.url)
        assert settings.returncode == 0, settings.stderr
        if agent.config:
            (home / agent.config).parent.mkdir(parents=True, exist_ok=True)
            (home / agent.config).write_text(settings.stdout)
        else:
            script = settings.stdout + script
    program = agent.argv if agent.package else agent.argv[:1]
    version = execute(*program, "--version").stdout.strip()
    try:
        done = execute("sh", "-c", script, "sh", *agent.argv, "Read note.txt.")
    except subprocess.TimeoutExpired as late:
        done = subprocess.CompletedProcess(
            late.cmd, 1, "", (late.stderr or b"").decode() + "\ntimed out"
        )
    passed = done.returncode == 0 and ANSWER in done.stdout
    print(f"{name} ({version}): {'ran the tool and finished' if passed else 'FAILED'}", flush=True)
    if not passed:
        print(
            done.stdout[-2000:],
            done.stderr[-2000:],
            gateway.log.read_text()[-2000:],
            sep="\n",
            flush=True,
        )
    return passed and (name != "codex" or compacts(execute, home))


def compacts(execute, home):
    """This model's context is smaller than Codex was told, so only the gateway sees an overflow."""
    codex = [*AGENTS["codex"].argv, "--model=talker"]
    overflow = execute(*codex, "-", typed="Too long. " * 7_000)
    after = execute(*codex, "resume", "--last", "Go on.")
    records = "".join(path.read_text() for path in home.glob(".codex/sessions/**/*.jsonl"))
    passed = "context window" in overflow.stderr and '"type":"compacted"' in records
    print(f"codex: {'compacted after an overflow' if passed else 'FAILED to compact'}", flush=True)
    if not passed:
        print(overflow.stderr[-1000:], after.stderr[-1000:], sep="\n", flush=True)
    return passed


def main(names):
    if unknown := set(names) - set(AGENTS):
        sys.exit(f"unknown: {', '.join(unknown)}. Choose from {', '.join(AGENTS)}")
    agents = [AGENTS[name] for name in names]
    if missing := [agent.package or agent.argv[0] for agent in agents if not installed(agent)]:
        sys.exit(f"not on PATH: {', '.join(missing)}")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        socket.socket() as closed,
    ):
        # As their proxy, a port that never listens stops whatever else the agents try to fetch.
        closed.bind(("127.0.0.1", 0))
        folder, dead_end = Path(scratch), f"http://127.0.0.1:{closed.getsockname()[1]}"
        sections = {f"for-{name}": preset(folder, name) for name in names}
        talker = {"model": scripted(folder, "talker", ANSWER, TEMPLATE), "ctx-size": 49152}
        ini = write_ini(folder, sections | {"talker": talker})
        with GatewayServer(ini, env={"LLAMA_GATEWAY_API_KEY": KEY}) as gateway:
            results = [run(name, gateway, folder, dead_end) for name in names]
    sys.exit(not all(results))


if __name__ == "__main__":
    main(sys.argv[1:] or list(AGENTS))
