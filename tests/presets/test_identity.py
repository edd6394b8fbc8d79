"""Which models share a worker."""

import pytest

from gateway.presets.keys import KEYS

DEFAULTS = {
    "backend": "auto",
    "engine": "llama-server",
    "replicas": "1",
    "pin": "false",
    "load-on-startup": "false",
    "stop-timeout": "10",
    "sleep-idle-seconds": "0",
    "max-ctx-size": "0",
}
WITH_NO_DEFAULT = {"env", "url", "api-key", "binary", "remote-model", "health-path"}
WITH_NO_DEFAULT |= {"cmd", "cmd-stop", "memory", "gpu-memory"}
PAIR = "[a]\nmodel = a.gguf\npin = true\n[b]\nmodel = a.gguf\n"


def test_every_worker_key_is_covered():
    worker_keys = {name for name, key in KEYS.items() if key.target[0] == "worker"}
    assert worker_keys == DEFAULTS.keys() | WITH_NO_DEFAULT


@pytest.mark.parametrize(("key", "default"), DEFAULTS.items())
def test_a_key_spelled_out_at_its_default_changes_nothing(load, key, default):
    catalog = load(f"{PAIR}{key} = {default}\n")
    assert catalog.problems == []
    assert catalog.workers == load(PAIR).workers
    assert catalog.presets["b"].worker.pin


@pytest.mark.parametrize("line", ["backend = cpu", "engine = python", "env = A=1", "c = 512"])
def test_a_setting_that_needs_a_load_makes_another_worker(load, line):
    a, b = load(f"{PAIR}{line}\n").workers.values()
    assert (a.pin, b.pin) == (True, False)
    assert a.load_key != b.load_key


def test_more_replicas_are_shared_and_need_a_restart(load):
    (one,) = load(PAIR).workers.values()
    (two,) = load(f"{PAIR}replicas = 2\n").workers.values()
    assert (two.replicas, two.pin) == (2, True)
    assert one.load_key != two.load_key
