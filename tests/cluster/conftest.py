import signal
import socket
import subprocess

import psutil
import pytest

from tests.support.servers import free_port, wait_until
from tests.support.tools import conda_tool


class RedisServer:
    password = "hunter2-in-the-url"

    def __init__(self, folder):
        self.port, self._folder = free_port(), folder
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}"
        self.start()

    def start(self):
        flags = [
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--save",
            "",
            "--requirepass",
            self.password,
        ]
        program = conda_tool("redis-server", "redis-server")
        self.process = subprocess.Popen(
            [program, *flags], cwd=self._folder, stdout=subprocess.DEVNULL
        )
        wait_until(self._listens)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(scope="module")
def shared_redis(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    yield server
    server.kill()


@pytest.fixture
def redis(tmp_path):
    """For one test, which may freeze or kill it."""
    server = RedisServer(tmp_path)
    yield server
    server.kill()
