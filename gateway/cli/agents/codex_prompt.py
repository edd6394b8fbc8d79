"""The system prompt that the installed Codex gives a model that it does not know.

No command of Codex prints it. So Codex is run once for each of its versions, with an empty folder
for its settings, against a listener on loopback that notes its first request and refuses it.
"""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import click

from backends.cache import locked
from gateway.cli.terminal import print_line
from gateway.settings import state_folder

SECONDS = 120
CONFIG = """\
model = "unknown"
model_provider = "listener"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.shell_snapshot = false
model_providers.listener = {{ name = "listener", base_url = "{url}/v1" }}
"""


def own_prompt() -> str | None:
    """None, after a warning, if it cannot be had."""
    cause = "`codex` is not on PATH"
    if program := shutil.which("codex"):
        try:
            return _remembered(program)
        except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError) as error:
            cause = f"the system prompt of {program} could not be read ({error})"
    print_line(f"Codex will have no apply_patch tool, because {cause}.", fg="yellow", err=True)
    return None


def saved(text: str, suffix: str) -> Path:
    """A file with this text, for Codex to read. It never changes, since it is named by its hash."""
    path = _path_for(text.encode(), suffix)
    try:
        _write(path, text)
    except OSError as error:
        raise click.ClickException(
            f"cannot write {path}: {error.strerror}. "
            "Set LLAMA_GATEWAY_STATE_DIR to a folder that can be written."
        ) from error
    return path


def _remembered(program: str) -> str:
    version = subprocess.run(
        [program, "--version"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=SECONDS,
        check=True,
    )
    path = _path_for(version.stdout, ".prompt")
    if not path.exists():
        _write(path, _ask(program))
    return path.read_text(encoding="utf-8")


def _path_for(content: bytes, suffix: str) -> Path:
    return state_folder() / "codex" / (hashlib.sha256(content).hexdigest()[:16] + suffix)


def _write(path: Path, text: str) -> None:
    with locked(path.parent):
        path.parent.mkdir(exist_ok=True)
        draft = path.with_name("draft")
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)


def _ask(program: str) -> str:
    bodies: list[bytes] = []

    class Listener(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            if self.path == "/v1/responses":
                bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_error(400)  # Codex does not try again after a 400.

        def log_message(self, format: str, *args: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Listener) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            _run_against(f"http://127.0.0.1:{server.server_port}", program)
        finally:
            server.shutdown()
    if not bodies:
        raise ValueError("it sent no request")
    body = json.loads(bodies[0])
    # Older versions send it as `instructions`, and newer ones as the first message.
    prompt: str = body.get("instructions") or body["input"][0]["content"][0]["text"]
    return prompt


def _run_against(url: str, program: str) -> None:
    # As its proxy, the listener also refuses whatever else Codex might fetch.
    proxies = {"http_proxy": url, "https_proxy": url, "all_proxy": url, "no_proxy": "127.0.0.1"}
    proxies |= {name.upper(): value for name, value in proxies.items()}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        Path(home, "config.toml").write_text(CONFIG.format(url=url))
        subprocess.run(
            [program, "exec", "--skip-git-repo-check", "Hello."],
            env={**os.environ, **proxies, "CODEX_HOME": home},
            cwd=home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SECONDS,
        )
