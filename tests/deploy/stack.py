"""The deployment files, as their own tools read them."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.servers import wait_until
from tests.support.tools import conda_tool

ROOT = Path(__file__).parents[2]


def run(*argv, **options):
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def services(**variables):
    """The Compose services under these variables alone, whatever is in the shell or in .env."""
    program = conda_tool("docker-compose", "docker-compose")
    env = {"HOME": str(Path.home())} | variables
    return json.loads(
        run(program, "--env-file", os.devnull, "config", "--format", "json", env=env)
    )["services"]


@contextmanager
def running(argv, log, env=None):
    with (
        log.open("w") as out,
        subprocess.Popen(argv, stdout=out, stderr=out, env=env, cwd=log.parent) as process,
    ):
        try:
            yield
        finally:
            process.terminate()


@contextmanager
def compose_redis(stack, folder, port):
    """Compose's Redis, with `folder` for the volume that holds its password."""
    service, script = stack["redis"], folder / "start.sh"
    script.write_text(
        (ROOT / "deploy/redis/start.sh").read_text().replace("/run/redis", str(folder))
    )
    shell, _, _images_own = service["entrypoint"]
    program, *flags = service["command"]
    argv = [shell, script, conda_tool("redis-server", program), *flags]
    env = {name: value for name, value in service["environment"].items() if value}
    log = folder / "redis.log"
    with running(
        [*argv, "--bind", "127.0.0.1", "--port", str(port)], log, env | {"PATH": os.defpath}
    ):
        wait_until(lambda: "Ready to accept" in log.read_text())
        yield


def promtool(*args, **options):
    # conda-forge's Prometheus has no promtool.
    if not shutil.which("promtool") and not os.environ.get("CI"):
        pytest.skip("promtool is not on PATH; on Debian: apt-get install prometheus")
    return run("promtool", *args, **options)
