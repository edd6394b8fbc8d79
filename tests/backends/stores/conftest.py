import subprocess

import pytest

from tests.support import lab
from tests.support.forked import ForkedCommand
from tests.support.servers import GATEWAY, Server

PLACES = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "LLAMA_CACHE")


class User:
    """Someone with a home of their own."""

    def __init__(self, home, binary):
        self.home = home
        self.env = {
            "HOME": str(home),
            "OLLAMA_MODELS": str(home / ".ollama/models"),
            "LLAMA_GATEWAY_CACHE_DIR": str(home / "ours"),
            "LLAMA_GATEWAY_LLAMA_SERVER": binary,
            "LLAMA_GATEWAY_PORT": "1",  # No gateway of the machine's own is ever asked.
        }

    def serve(self, *words):
        argv = [GATEWAY, "serve", *words, "--port", "{port}"]
        server = Server(argv, self.home / "serve.log", self.env, start=ForkedCommand)
        self.env["LLAMA_GATEWAY_URL"] = server.url
        return server

    def run(self, *words, typed=""):
        argv = ["env", *map("=".join, self.env.items()), GATEWAY, *map(str, words)]
        return subprocess.run(argv, input=typed, capture_output=True, text=True, cwd=self.home)


@pytest.fixture
def user(tmp_path, monkeypatch):
    someone = User(tmp_path, lab.llama_server())
    lab.templates_dir()
    for name in (*PLACES, "LLAMA_GATEWAY_URL"):
        monkeypatch.delenv(name, raising=False)
    return someone
