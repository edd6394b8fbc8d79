"""A user's session with a real agent, from `launch` on a machine where nothing runs yet."""

import os
from contextlib import contextmanager

from tests.support.ports import free_port
from tests.support.servers import GATEWAY, write_ini
from tests.support.terminal import Terminal
from tests.support.tools import npm_tool

PACKAGES = {
    "claude-code": ("@anthropic-ai/claude-code", "2.1.358"),
    "codex": ("@openai/codex", "0.177.3"),
    "opencode": ("opencode-ai", "1.19.5"),
}
CONTEXT = 32768


@contextmanager
def launched(folder, agent, model, env=None):
    """The agent works in `folder / "work"`, and its home is `folder / "home"`."""
    for name in ("home", "work", "temp"):
        (folder / name).mkdir(exist_ok=True)
    # As their proxy, a port that never listens stops whatever else the agents try to fetch.
    dead_end = f"http://127.0.0.1:{free_port()}"
    preset = write_ini(folder, {"coder": {"model": model.path, "ctx-size": CONTEXT}})
    env = (env or {}) | {
        "PATH": f"{npm_tool(*PACKAGES[agent])}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(folder / "home"),
        "TMPDIR": str(folder / "temp"),
        "TERM": "xterm-256color",
        "LANG": "C.UTF-8",
        "HTTP_PROXY": dead_end,
        "HTTPS_PROXY": dead_end,
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "LLAMA_GATEWAY_PORT": str(free_port()),
        "LLAMA_GATEWAY_API_KEY": "key-for-real-agents",
        "LLAMA_GATEWAY_LLAMA_SERVER": str(model.program.path),
    }
    argv = [GATEWAY, "launch", agent, "--models-preset", preset, "--no-discover"]
    with Terminal(argv, env, folder / "work") as terminal:
        yield terminal
        terminal.enter("/exit")
        terminal.wait_until(lambda: terminal.process.poll() == 0)
