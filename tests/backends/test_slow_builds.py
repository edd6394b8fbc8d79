import platform

import pytest
from click.testing import CliRunner

from backends.programs.advice import slow_build_notices
from backends.programs.instructions import build_number, cpu_flags, unused_instructions
from backends.spec import WorkerSpec
from gateway.cli.doctor import doctor
from tests.support import lab
from tests.support.cache import cache
from tests.support.servers import GatewayServer, scripted, wait_until, write_ini

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or "avx2" not in cpu_flags(), reason="needs a CPU with AVX2"
)


@pytest.mark.parametrize("build", sorted({lab.NEW_BUILD, lab.CONDA_BUILD}))
def test_only_the_native_build_uses_this_cpu(build):
    unused = unused_instructions(lab.llama_server(build))
    assert unused[:2] == ([] if build == lab.SOURCE_BUILD else ["AVX", "AVX2"])
    assert (build_number(lab.llama_server(build)) == 12651) is (build == lab.SOURCE_BUILD)


def test_the_banner_the_console_and_doctor_name_the_fix(tmp_path):
    preset = write_ini(tmp_path, {"a": {"model": scripted(tmp_path, "a", "Hi.")}})
    with GatewayServer(preset, build=lab.CONDA_BUILD) as gateway:
        wait_until(lambda: "Try it" in gateway.log.read_text())
        told = [gateway.log.read_text(), *gateway.http.get("/admin/workers").json()["problems"]]
    flags = ["--models-preset", str(preset), "--llama-server", lab.llama_server(lab.CONDA_BUILD)]
    told.append(CliRunner().invoke(doctor, flags).output)
    assert len(told) == 3
    for text in told:
        assert "AVX2" in text
        assert "llama-gateway install" in text


def test_a_worker_on_a_replaced_build_needs_only_an_unload(tmp_path):
    fast = tmp_path / "llama-server"
    fast.write_text("#!/bin/sh\n")
    fast.chmod(0o755)
    specs = [WorkerSpec("a"), WorkerSpec("b", urls=("http://127.0.0.1:1",))]
    assert slow_build_notices(cache(), specs, str(fast)) == []
    (notice,) = slow_build_notices(
        cache(), specs, str(fast), running=[lab.llama_server(lab.CONDA_BUILD)]
    )
    assert "Unload" in notice


def test_a_lost_log_is_asked_for_again(tmp_path):
    binary = tmp_path / "llama-server"
    binary.write_text(
        f"#!/bin/sh\nmkdir {tmp_path}/asked 2>/dev/null || echo 'system_info: CPU : SSE3 = 1'\n"
    )
    binary.chmod(0o755)
    assert "AVX2" in unused_instructions(str(binary))
