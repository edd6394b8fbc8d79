import kubernetes_validate
import pytest
import yaml

from tests.deploy.stack import ROOT, promtool, run, services
from tests.support.tools import conda_tool


@pytest.mark.parametrize("backend", ["", "cpu", "cuda", "vulkan"])
def test_every_variant_is_valid_and_private(backend):
    stack = services(BACKEND=backend)
    gateway = stack["gateway"]
    assert f" AS {gateway['build']['args']['BACKEND']}\n" in (ROOT / "Dockerfile").read_text()
    assert ("deploy" in gateway, "devices" in gateway) == (backend == "cuda", backend == "vulkan")
    assert "ports" not in stack["redis"]
    for service in stack.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all((ROOT / mount["source"]).is_dir() for mount in service.get("volumes", []) if mount["type"] == "bind")


def test_publishing_the_gateway_publishes_nothing_else():
    stack = services(BIND="0.0.0.0")
    public = [name for name, s in stack.items() for port in s.get("ports", []) if port["host_ip"] != "127.0.0.1"]
    assert public == ["gateway"]


def test_workflows():
    run(conda_tool("actionlint", "actionlint"), *(ROOT / ".github/workflows").glob("*.yaml"))


def test_alerts():
    promtool("check", "rules", "deploy/prometheus/alerts.yaml")
    promtool("test", "rules", "tests/deploy/alert_cases.yaml")
    cases = (ROOT / "tests/deploy/alert_cases.yaml").read_text()
    for rule in yaml.safe_load((ROOT / "deploy/prometheus/alerts.yaml").read_text())["groups"][0]["rules"]:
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
    pods = {name: o["spec"]["template"] for (_, name), o in objects.items() if "template" in o.get("spec", {})}
    for name, pod in pods.items():
        service = objects["Service", name]["spec"]
        assert service["selector"].items() <= pod["metadata"]["labels"].items()
        assert service["ports"][0]["targetPort"] == pod["spec"]["containers"][0]["ports"][0]["name"]
    assert objects["Service", "qwen"]["spec"]["clusterIP"] == "None" and "dns+http://qwen:8080" in built
    assert pods["llama-gateway"]["spec"]["enableServiceLinks"] is False
