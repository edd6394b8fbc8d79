"""Counters start at 0, and the kinds of tokens add up."""

import re
from pathlib import Path

import gateway
from gateway.access.caller import Caller
from gateway.chat.events import Finish, Usage
from gateway.observe import kinds
from gateway.observe.metrics import MODELS_IN_FULL, Metrics
from gateway.observe.trace import Output, Resolution, Trace, Wait
from gateway.observe.why import RECOVERIES, REPAIRS


def series(metrics):
    samples = (each for family in metrics.visible_to(Caller()).collect() for each in family.samples)
    return {
        (sample.name.removeprefix("llama_gateway_"), *sample.labels.values()): sample.value
        for sample in samples
        if sample.name.startswith("llama_gateway_")
    }


def test_a_request_makes_no_new_series_and_counts_each_token_once():
    metrics = Metrics()
    metrics.expect(["m"], ["m"])
    metrics.expect_keys(["team"])
    before = series(metrics)
    usage = Usage(prompt=100, cached=70, output=20, reasoning=15)
    finish = Finish("stop", usage, {"predicted_per_token_ms": 5})
    trace = Trace(
        resolution=Resolution("m"),
        wait=Wait(1),
        output=Output(first_token=1, finishes=[finish]),
        repairs=["marker"],
        recoveries=["thought"],
    )
    metrics.record(trace, "team")
    metrics.record_load("m", 1)
    after = series(metrics)
    assert set(before.values()) == {0} and after.keys() == before.keys()
    once = {"processed": 30, "cached": 70, "reasoning": 15, "answer": 5}
    released = {"prompt": 100, "cached": 70, "reasoning": 15, "output": 20}
    for name, expected in (("token_usage_total", once), ("tokens_total", released)):
        for counter in ((name, "m"), (f"key_{name}", "team")):
            assert {key[2]: value for key, value in after.items() if key[:2] == counter} == expected


def test_only_so_many_models_get_every_series():
    metrics, names = Metrics(), [str(number) for number in range(MODELS_IN_FULL + 1)]
    metrics.expect(names, names)
    found = series(metrics)
    assert ("repairs_total", names[-2], "marker") in found
    assert ("repairs_total", names[-1], "marker") not in found
    assert ("requests_total", names[-1], "error") in found


def test_the_lists_of_kinds_match_the_source():
    files = (file for file in Path(gateway.__file__).parent.rglob("*.py") if file.stem != "kinds")
    source = "".join(file.read_text() for file in files)
    named = set(re.findall(r'(?:Repair|\.repair|repairs\.append)\("(\w+)"', source))
    named |= set(re.findall(r'\("(history_\w+)", (?:lambda|_)', source)) | set(REPAIRS) - {
        "history"
    }
    assert named <= set(kinds.REPAIRS) and set(RECOVERIES) <= set(kinds.RECOVERIES)
    assert [kind for kind in (*kinds.REPAIRS, *kinds.RECOVERIES) if f'"{kind}"' not in source] == []
