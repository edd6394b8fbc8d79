from types import SimpleNamespace

import pytest

from backends.errors import CacheFull, FilesChanged, WorkerLost, WorkerRefused
from backends.spec import WorkerSpec
from gateway.chat.errors import EndedEarly, GatewayError, SchemaViolation, Unavailable
from gateway.observe.trace import Trace
from gateway.presets.model import Preset, Profile
from gateway.routing.ticket import Ticket
from gateway.turn.job import AcceptEnd, AskAgain, GoOn, StartOver, TakeUp
from gateway.turn.retries import Retries

EARLY, LOST = EndedEarly("thought"), WorkerLost("it died")
BROKEN = SchemaViolation(422, "no", code="schema_violation")
FULL = Unavailable(429, "full", code="queue_full")


def retries_of(names="a", recover="on", **job):
    presets = [Preset(name, WorkerSpec(name), Profile(recover=recover)) for name in names]
    fresh = {"choice": 0, "streamed": False, "has_sent": False, "can_be_taken_up": True}
    job = SimpleNamespace(**fresh | job)
    trace = Trace()
    return Retries(presets, job, Ticket(), trace), job, trace


def outcomes(retries, faults):
    results = []
    for fault in faults:
        try:
            results.append(retries.after(fault))
        except GatewayError as error:
            results.append(error.code or error.status)
    return results


@pytest.mark.parametrize(
    ("setup", "faults", "expected"),
    [
        ({}, [EARLY] * 3, [GoOn(-15), GoOn(-30), AcceptEnd()]),
        ({"recover": "off"}, [EARLY], [AcceptEnd()]),
        ({}, [BROKEN] * 2, [AskAgain(), "schema_violation"]),
        ({}, [EARLY, EARLY, BROKEN, EARLY], [GoOn(-15), GoOn(-30), AskAgain(), GoOn(-15)]),
        ({"streamed": True}, [BROKEN], ["schema_violation"]),
        ({}, [LOST] * 2, [StartOver(), "worker_lost"]),
        ({"has_sent": True}, [LOST] * 2, [TakeUp(), "worker_lost"]),
        ({"has_sent": True, "can_be_taken_up": False}, [LOST], ["worker_lost"]),
        ({"has_sent": True}, [FilesChanged("new")], ["worker_lost"]),
        ({}, [CacheFull(500, {})] * 4, [TakeUp(), TakeUp(), TakeUp(), "worker_error"]),
        ({"can_be_taken_up": False}, [CacheFull(500, {})], [StartOver()]),
        ({"names": "ab"}, [LOST] * 3, [StartOver(), StartOver(), "worker_lost"]),
        ({"names": "ab"}, [FULL] * 2, [StartOver(), "queue_full"]),
        ({"names": "ab", "has_sent": True}, [FULL], ["queue_full"]),
        ({"names": "ab"}, [WorkerRefused(400, {})], [400]),
        ({}, [WorkerRefused(500, {"message": "[json.exception.type_error.302] no"})], [400]),
    ],
)
def test_what_follows_each_fault(setup, faults, expected):
    assert outcomes(retries_of(**setup)[0], faults) == expected


def test_each_choice_has_its_own_tries():
    retries, job, _ = retries_of()
    assert retries.after(BROKEN) == AskAgain()
    job.choice = 1
    assert retries.after(BROKEN) == AskAgain()


def test_a_fallback_is_recorded():
    retries, _, trace = retries_of("ab")
    outcomes(retries, [LOST, LOST])
    assert (retries.preset.name, trace.model, trace.fell_back) == ("b", "b", True)
    assert trace.recoveries == ["retry", "fallback"]
