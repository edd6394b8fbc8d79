"""The deployment files, as their own tools read them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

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


def promtool(*args, **options):
    # conda-forge's Prometheus has no promtool.
    if not shutil.which("promtool") and not os.environ.get("CI"):
        pytest.skip("promtool is not on PATH; on Debian: apt-get install prometheus")
    return run("promtool", *args, **options)
