"""`probe` on real weights: granite-4.0-350m, which calls tools and does not think."""

import json

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from tests.support.servers import GatewayServer, write_ini

pytestmark = pytest.mark.slow


def test_it_runs_to_its_end_and_tries_fixes_for_each_failure(tmp_path, granite_gguf):
    preset = write_ini(tmp_path, {"granite": {"model": granite_gguf, "ctx-size": 2048}})
    with GatewayServer(preset) as gateway:
        result = CliRunner().invoke(main, ["probe", "granite", "--json", "--url", gateway.url])
    print(result.output)
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert len(checks) == 10
    assert {checks[name]["status"] for name in ("answer", "call", "prompt cache")} == {"pass"}
    failures = [check for check in checks.values() if check["status"] == "fail"]
    assert result.exit_code == bool(failures)
    assert all(check["fix"] or check["tried"] for check in failures)
