"""The Compose stack's own commands and config files, run natively at other paths and addresses."""

import json
import math
import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml

from tests.deploy.stack import ROOT, compose_redis, promtool, running, services
from tests.support import lab
from tests.support.cases import function
from tests.support.servers import GATEWAY, Server, free_port, scripted, wait_until, write_ini
from tests.support.tools import conda_tool

pytestmark = pytest.mark.slow

KEY = "first-key-for-this-test"
DIFFERENT = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
CALL = (
    "<tool_call>\n<function=pick>\n<parameter=ids>\n[17, 17]\n</parameter>\n"
    "</function>\n</tool_call>"
)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    compose = services(
        PRESET="models.ini", LLAMA_GATEWAY_API_KEY=f"{KEY},second-key", LLAMA_GATEWAY_MODELS_MAX="1"
    )
    gateway_port, redis_port, prometheus_port = free_port(), free_port(), free_port()
    moves = {
        "/tmp/metrics-key": f"{folder}/metrics-key",
        "/etc/prometheus": f"{folder}/config",
        "=/prometheus": f"={folder}/data",
        "/presets": str(folder),
        "/run/redis": str(folder),
        "gateway:8080": f"127.0.0.1:{gateway_port}",
        "redis:6379": f"127.0.0.1:{redis_port}",
        "scrape_interval: 5s": "scrape_interval: 500ms",
    }

    def native(text):
        for old, new in moves.items():
            text = text.replace(old, new)
        return text

    def environment(name):
        return {key: native(value) for key, value in compose[name]["environment"].items() if value}

    for file in shutil.copytree(ROOT / "deploy/prometheus", folder / "config").iterdir():
        file.write_text(native(file.read_text()))
    sections = {
        "early": {
            "model": scripted(folder, "early", "The tag is{EOS} odd.\n</think>\n\nAll done.")
        },
        "caller": {"model": scripted(folder, "caller", f"Hm.\n</think>\n\n{CALL}")},
    }
    write_ini(folder, sections)

    with ExitStack() as processes:
        processes.enter_context(compose_redis(compose, folder, redis_port))

        argv = [
            native(word)
            for word in compose["prometheus"]["entrypoint"] + compose["prometheus"]["command"]
        ]
        path = f"{Path(conda_tool('prometheus', 'prometheus')).parent}:{os.environ['PATH']}"
        argv.append(f"--web.listen-address=127.0.0.1:{prometheus_port}")
        processes.enter_context(
            running(argv, folder / "prometheus.log", environment("prometheus") | {"PATH": path})
        )

        env = environment("gateway") | {"LLAMA_GATEWAY_LLAMA_SERVER": lab.llama_server()}
        argv = [GATEWAY, *compose["gateway"]["command"], "--port", "{port}"]
        gateway = processes.enter_context(Server(argv, folder / "gateway.log", env, gateway_port))
        gateway.http.headers["authorization"] = f"Bearer {KEY}"
        prometheus = processes.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{prometheus_port}", trust_env=False)
        )

        def query(expression):
            expression = expression.replace("$model", ".*").replace("$__rate_interval", "1m")
            response = prometheus.get(
                "/api/v1/query", params={"query": expression}
            ).raise_for_status()
            values = (float(series["value"][1]) for series in response.json()["data"]["result"])
            return [value for value in values if not math.isnan(value)]

        def scraped(total):
            with suppress(httpx.HTTPError):
                return query("sum(llama_gateway_requests_total)") >= [total]

        # Only a counter that was scraped at 0 shows its first increase.
        wait_until(lambda: scraped(0))
        # A rate needs a scrape between two rounds.
        for rounds in (1, 2):
            mixed_traffic(gateway)
            wait_until(lambda: scraped(5 * rounds))  # noqa: B023
        yield SimpleNamespace(gateway=gateway, query=query, folder=folder, sections=sections)
    assert gateway.process.returncode == 0


def mixed_traffic(gateway):
    loose, strict = (
        function("pick", ["ids"], ids=DIFFERENT),
        function("pick", ["ids"], ids=DIFFERENT),
    )
    strict["function"]["strict"] = True
    responses = [
        gateway.chat("early"),
        gateway.chat("early", stream=True),
        gateway.chat("caller", tools=[loose]),
        gateway.chat("caller", tools=[strict]),
        gateway.chat("no-such-model"),
    ]
    assert [response.is_success for response in responses] == [True, True, True, False, False]


def test_every_panel_has_data(stack):
    dashboard = json.loads((ROOT / "deploy/grafana/dashboards/llama-gateway.json").read_text())
    queries = [
        target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])
    ]
    assert queries and [query for query in queries if not stack.query(query)] == []


def test_every_alert_reads_series_that_exist(stack):
    for rule in yaml.safe_load((ROOT / "deploy/prometheus/alerts.yaml").read_text())["groups"][0][
        "rules"
    ]:
        stack.query(rule["expr"])
        measure = rule["expr"].replace(" == ", " > ").rpartition(" > ")[0]
        assert stack.query(measure), rule["alert"]


def test_the_kinds_of_tokens_add_up_to_prompts_and_outputs(stack):
    (total,) = stack.query('sum(llama_gateway_tokens_total{kind=~"prompt|output"})')
    for name in ("token_usage", "key_token_usage"):
        assert stack.query(f"sum(llama_gateway_{name}_total)") == [total]
    assert stack.query("sum(llama_gateway_tokens_total)")[0] > total


@pytest.mark.parametrize(
    "name",
    [
        *("requests_total", "key_requests_total", "repairs_total", "recoveries_total"),
        *("tokens_total", "token_usage_total", "key_tokens_total", "key_token_usage_total"),
        *("time_to_first_token_seconds_count", "load_duration_seconds_count", "worker_loads_total"),
    ],
)
def test_prometheus_saw_each_counter_at_zero(stack, name):
    assert stack.query(f"sum(llama_gateway_{name})")[0] > 0
    assert stack.query(f"max(min_over_time(llama_gateway_{name}[1h]))") == [0]


def test_promtool_accepts_the_config_and_the_metrics(stack):
    promtool("check", "config", stack.folder / "config/prometheus.yaml")
    promtool("check", "metrics", input=stack.gateway.http.get("/metrics").raise_for_status().text)


def test_the_gateway_has_redis_password(stack):
    assert "joined the cluster" in stack.gateway.log.read_text()


def test_a_preset_edit_applies_live(stack):
    write_ini(stack.folder, stack.sections | {"added": stack.sections["caller"]})
    wait_until(lambda: '"added"' in stack.gateway.http.get("/v1/models").text)
