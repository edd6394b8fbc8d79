import re
import subprocess

import kubernetes_validate
import pytest
import yaml

from backends.programs import image
from backends.programs.release import PINNED_BUILD
from tests.deploy.stack import ROOT, promtool, run, services
from tests.support import lab
from tests.support.servers import Server, scripted
from tests.support.tools import conda_tool

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("backend", ["", "cpu", "cuda", "vulkan"])
def test_every_variant_is_valid_and_private(backend):
    stack = services(BACKEND=backend, RENDER_GID="992")
    gateway = stack["gateway"]
    assert f" AS {gateway['build']['args']['LLAMA_IMAGE']}\n" in (ROOT / "Dockerfile").read_text()
    assert ("deploy" in gateway, "devices" in gateway) == (backend == "cuda", backend == "vulkan")
    assert "ports" not in stack["redis"]
    for service in stack.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all(
            (ROOT / mount["source"]).is_dir()
            for mount in service.get("volumes", [])
            if mount["type"] == "bind"
        )


@pytest.mark.parametrize("backend", ["cuda", "vulkan"])
def test_a_gpu_variant_does_not_fall_back_to_the_cpu(backend):
    def passed_on(**variables):
        gateway = services(BACKEND=backend, RENDER_GID="992", **variables)["gateway"]
        return gateway["environment"]["LLAMA_GATEWAY_BACKEND"]

    assert (passed_on(), passed_on(LLAMA_GATEWAY_BACKEND="auto")) == (backend, "auto")


def test_vulkan_needs_the_number_of_the_render_group():
    assert services(BACKEND="vulkan", RENDER_GID="992")["gateway"]["group_add"] == ["992"]
    with pytest.raises(AssertionError, match=r"RENDER_GID.*stat -c %g /dev/dri/renderD128"):
        services(BACKEND="vulkan")


def test_publishing_the_gateway_publishes_nothing_else():
    stack = services(BIND="0.0.0.0")
    public = [
        name
        for name, s in stack.items()
        for port in s.get("ports", [])
        if port["host_ip"] != "127.0.0.1"
    ]
    assert public == ["gateway"]


def test_one_variable_chooses_another_image_and_the_backend_keeps_its_devices():
    other = "ghcr.io/ggml-org/llama.cpp:server-cuda13"
    gateway = services(BACKEND="cuda", LLAMA_IMAGE=other)["gateway"]
    assert gateway["build"]["args"]["LLAMA_IMAGE"] == other and "deploy" in gateway
    assert "\nFROM ${LLAMA_IMAGE} AS base\n" in (ROOT / "Dockerfile").read_text()


def test_the_images_have_no_pin_of_their_own():
    dockerfile = ROOT / "Dockerfile"
    assert f'-m {image.__name__} "$BACKEND"' in dockerfile.read_text()
    for file in (dockerfile, ROOT / "compose.yaml", *(ROOT / "deploy").rglob("*.yaml")):
        assert "ggml-org/llama.cpp" not in file.read_text()
    named = re.findall(r"\b(?:build |-b)(\d{4,})", (ROOT / "docs/deploy.md").read_text())
    assert set(named) == {PINNED_BUILD}


def test_a_windows_checkout_changes_no_line_ending(tmp_path):
    checkout = tmp_path / "checkout"
    checkout.mkdir()
    run("git", "init", "--quiet", tmp_path)
    git = ("git", f"--git-dir={tmp_path}/.git", "-c", "core.autocrlf=true", "-c", "core.eol=crlf")
    run(*git, f"--work-tree={ROOT}", "add", ".")
    run(*git, f"--work-tree={checkout}", "checkout-index", "--all")
    files = run(*git, f"--work-tree={checkout}", "ls-files", "--eol").splitlines()
    assert [line for line in files if re.search("w/(crlf|mixed)", line)] == []
    for name in ("deploy/prometheus/start.sh", "docs/console.png"):
        assert (checkout / name).read_bytes() == (ROOT / name).read_bytes()


def test_workflows():
    run(conda_tool("actionlint", "actionlint"), *(ROOT / ".github/workflows").glob("*.yaml"))


def test_alerts():
    promtool("check", "rules", "deploy/prometheus/alerts.yaml")
    promtool("test", "rules", "tests/deploy/alert_cases.yaml")
    cases = (ROOT / "tests/deploy/alert_cases.yaml").read_text()
    for rule in yaml.safe_load((ROOT / "deploy/prometheus/alerts.yaml").read_text())["groups"][0][
        "rules"
    ]:
        assert f'alertname="{rule["alert"]}"' in cases


def test_kubernetes_manifests():
    built = run(conda_tool("kustomize", "kustomize"), "build", "deploy/kubernetes")
    objects = {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(built)}
    # A custom resource, which Kubernetes' schemas do not cover.
    monitor = objects.pop(("ServiceMonitor", "llama-gateway"))["spec"]
    for manifest in objects.values():
        kubernetes_validate.validate(manifest, "1.33", strict=True)

    front = objects["Service", "llama-gateway"]
    assert monitor["selector"]["matchLabels"] == front["metadata"]["labels"]
    assert monitor["endpoints"][0]["port"] == front["spec"]["ports"][0]["name"]
    pods = {
        name: o["spec"]["template"]
        for (_, name), o in objects.items()
        if "template" in o.get("spec", {})
    }
    for name, pod in pods.items():
        service = objects["Service", name]["spec"]
        assert service["selector"].items() <= pod["metadata"]["labels"].items()
        assert service["ports"][0]["targetPort"] == pod["spec"]["containers"][0]["ports"][0]["name"]
    assert (
        objects["Service", "qwen"]["spec"]["clusterIP"] == "None"
        and "dns+http://qwen:8080" in built
    )
    assert pods["llama-gateway"]["spec"]["enableServiceLinks"] is False
    assert pods["qwen"]["spec"]["containers"][0]["image"].endswith("/llama-gateway:cuda")


def test_the_kubernetes_worker_stops_without_its_gpu(tmp_path):
    manifest, _ = yaml.safe_load_all((ROOT / "deploy/kubernetes/worker.yaml").read_text())
    (container,) = manifest["spec"]["template"]["spec"]["containers"]
    variables = {variable["name"]: variable.get("value") for variable in container["env"]}
    libraries = {"/usr/local/nvidia/lib64", "/app"}
    assert libraries <= set(variables["LD_LIBRARY_PATH"].split(":"))

    flags = dict(zip(container["args"][::2], container["args"][1::2], strict=True))
    assert (flags["--n-gpu-layers"], flags["--fit"]) == ("all", "off")
    del flags["--hf-repo"]
    flags |= {"--model": scripted(tmp_path, "model", "Hi."), "--host": "127.0.0.1"}

    def command(changes):
        return [lab.llama_server(), *(word for pair in (flags | changes).items() for word in pair)]

    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command({}), env=hidden, capture_output=True, text=True, timeout=30)
    assert done.returncode != 0 and "invalid device: CUDA0" in done.stderr
    # The device is all that stops it.
    with Server(command({"--device": "none", "--port": "{port}"}), tmp_path / "log") as worker:
        assert worker.chat("model").is_success
