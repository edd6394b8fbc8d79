"""`probe` on real weights: SmolLM2, which neither thinks nor calls tools."""

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from tests.support.servers import GatewayServer, write_ini

pytestmark = pytest.mark.slow


def test_it_runs_to_its_end(tmp_path, smol_gguf):
    with GatewayServer(
        write_ini(tmp_path, {"smol": {"model": smol_gguf, "ctx-size": 2048}})
    ) as gateway:
        result = CliRunner().invoke(main, ["probe", "smol", "--url", gateway.url])
    print(result.output)
    table, *failures, summary = result.output.split("\n\n")
    statuses = {line[:15].strip(): line[16:20] for line in table.split("\n")[2:]}
    assert result.exit_code == 1 and len(statuses) == 10 and "failed" in summary
    assert statuses["answer"] == statuses["prompt cache"] == "pass"
    assert failures and not any("leaves the tools out" in failure for failure in failures)
