"""A gateway on cards of 24 GiB. Each 16,384 tokens of a model's context take 1 GiB."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from tests.support import lab, pretend_gpus
from tests.support.servers import GatewayServer, scripted, wait_until

pytestmark = pytest.mark.slow
SMALL = {"ctx-size": 16384}


@pytest.fixture
def serve(tmp_path, llama_server):
    script = scripted(tmp_path, "script", "Hm.\n</think>\n\nHello.")

    def start(models, cards=1, binary=None):
        lines = []
        for name, (gib, keys) in models.items():
            path = shutil.copy(script, tmp_path / f"{name}-{gib}.gguf")
            lines += [f"[{name}]", f"model = {path}", "threads = 1"]
            lines += [f"{key} = {value}" for key, value in keys.items()]
        preset = tmp_path / "models.ini"
        preset.write_text("\n".join(lines))
        env = {
            "LLAMA_GATEWAY_LLAMA_SERVER": binary
            or pretend_gpus.install(tmp_path, llama_server, cards),
            "LLAMA_GATEWAY_CACHE_DIR": str(tmp_path / "cache"),
        }
        return GatewayServer(preset, env=env)

    return start


def ask(gateway, model):
    assert gateway.chat(model).json()["choices"][0]["message"]["content"] == "Hello."
    return worker(gateway, model)


def worker(gateway, model):
    rows = gateway.http.get("/admin/workers").json()["workers"]
    return next(row for row in rows if row["worker"] == model)


def run(gateway, *words):
    env = {"LLAMA_GATEWAY_URL": gateway.url, "LLAMA_GATEWAY_ADMIN_KEY": gateway.token}
    return CliRunner().invoke(main, words, env=env).output


def test_a_model_too_large_for_the_card_keeps_an_agents_context_and_says_what_it_lost(serve):
    with serve({"big": (24, {})}) as gateway:
        row = ask(gateway, "big")
        assert gateway.models()["big"]["meta"]["n_ctx"] == 32768
        assert (row["gpu_layers"], row["layers"]) == (35, 41)
        said = "Only 35 of its 41 layers are on the GPU, because it is too large for CUDA0."
        assert said in run(gateway, "why") and said in run(gateway, "doctor")
        assert said in (listed := run(gateway, "ps")) and "CUDA0 (35/41 layers)" in listed
        assert gateway.metric("worker_degraded", cause="too_large") == 1
        assert gateway.metric("worker_layers", place="cpu") == 6


def test_a_cut_context_is_reported_and_is_no_fault_above_the_floor(serve):
    with serve({"a": (18, {})}) as gateway:
        assert not ask(gateway, "a")["placement_warning"]
        assert gateway.models()["a"]["meta"]["n_ctx"] == 77824
        assert gateway.metric("worker_degraded") == 0


def test_fixed_layers_get_no_floor_and_a_small_context_is_explained(serve):
    with serve({"a": (22, {"n-gpu-layers": 41})}) as gateway:
        assert "cut from 131,072 to 12,288 tokens" in ask(gateway, "a")["placement_warning"]


def test_a_model_that_would_fit_only_in_the_margin_evicts_its_neighbour(serve):
    with serve({"a": (11, SMALL), "b": (10, SMALL)}) as gateway:
        ask(gateway, "a")
        assert ask(gateway, "b")["gpu_layers"] == 41
        assert gateway.loaded() == {"b"}


def test_a_small_model_and_one_that_fills_the_card_come_to_share_it(serve):
    with serve({"chat": (16, {}), "small": (1, {"ctx-size": 512})}) as gateway:
        for _ in range(3):
            rows = [ask(gateway, "chat"), ask(gateway, "small")]
        assert [(row["loads"], row["placement_warning"]) for row in rows] == [(2, None), (1, None)]


def test_a_squeezed_model_gets_its_room_back(serve):
    with serve({"pinned": (12, SMALL | {"pin": "true"}), "a": (14, SMALL)}) as gateway:
        ask(gateway, "pinned")
        assert "because it shares CUDA0 with pinned" in ask(gateway, "a")["placement_warning"]
        assert gateway.metric("worker_degraded", cause="neighbours") == 1
        gateway.http.post("/models/unload", json={"model": "pinned", "wait": True})
        wait_until(lambda: worker(gateway, "a")["gpu_layers"] == 41)
        row = ask(gateway, "a")
        assert (row["loads"], row["restarts"], row["placement_warning"]) == (2, 0, None)


def test_another_programs_memory_and_a_broken_driver_are_named(serve, tmp_path):
    with serve({"a": (14, SMALL), "b": (1, SMALL)}) as gateway:
        (tmp_path / "others.held").write_text(json.dumps({"CUDA0": 16000}))
        assert "had too little free memory" in ask(gateway, "a")["placement_warning"]
        (tmp_path / "broken").touch()
        row = ask(gateway, "b")
        assert (row["backend"], row["devices"], list(row["memory_bytes"])) == ("cpu", [], ["host"])
        assert "failed to initialize CUDA: unknown error" in row["placement_warning"]


def test_two_models_get_a_card_each_even_if_they_load_at_once(serve):
    with serve({"a": (16, {}), "b": (16, {}), "big": (30, SMALL)}, cards=2) as gateway:
        with ThreadPoolExecutor() as threads:
            rows = list(threads.map(lambda model: ask(gateway, model), "ab"))
        assert sorted(row["devices"] for row in rows) == [["CUDA0"], ["CUDA1"]]
        assert gateway.loaded() == {"a", "b"}
        row = ask(gateway, "big")
        assert (row["devices"], row["gpu_layers"]) == (["CUDA0", "CUDA1"], 41)


def test_an_only_model_takes_both_cards_for_its_context(serve):
    with serve({"a": (20, {})}, cards=2) as gateway:
        assert ask(gateway, "a")["devices"] == ["CUDA0", "CUDA1"]
        assert gateway.models()["a"]["meta"]["n_ctx"] == 131072


@pytest.mark.skipif(
    not any(Path("/usr/share/vulkan/icd.d").glob("lvp*")), reason="needs mesa-vulkan-drivers"
)
def test_the_layers_of_a_real_load_on_software_vulkan_are_read(serve, monkeypatch):
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0")
    keys = {"backend": "vulkan", "ctx-size": 512, "warmup": "false"}
    models = {"roomy": (1, keys), "cramped": (1, keys | {"fit-target": 10**7})}
    with serve(models, binary=lab.llama_server(lab.CONDA_BUILD)) as gateway:
        for model in models:
            gateway.http.post("/models/load", json={"model": model, "wait": True})
        roomy, cramped = worker(gateway, "roomy"), worker(gateway, "cramped")
        assert roomy["gpu_layers"] == roomy["layers"] > 0 and not roomy["placement_warning"]
        assert cramped["placement_warning"].startswith("Only 0 of its")
