import pytest

from backends.errors import CacheFull, FilesChanged, WorkerLost, WorkerRefused
from backends.spec import WorkerSpec
from gateway.chat.errors import EndedEarly, GatewayError, SchemaViolation, Unavailable
from gateway.observe.trace import Trace
from gateway.presets.model import Preset, Profile
from gateway.routing.ticket import Ticket
from gateway.turn.retries import AcceptEnd, AskAgain, Continue, Progress, Resume, Retries, StartOver

EARLY, LOST = EndedEarly("thought"), WorkerLost("it died")
BROKEN = SchemaViolation(422, "no", code="schema_violation")
FULL = Unavailable(429, "full", code="queue_full")


def retries_of(names="a", recover="on", **progress):
    presets = [Preset(name, WorkerSpec(name), Profile(recover=recover)) for name in names]
    trace = Trace()
    return Retries(presets, Ticket(), trace), Progress(**{"can_resume": True} | progress), trace


def outcomes(retries, progress, faults):
    results = []
    for fault in faults:
        try:
            results.append(retries.after(fault, progress))
        except GatewayError as error:
            results.append(error.code or error.status)
    return results


@pytest.mark.parametrize(
    ("setup", "faults", "expected"),
    [
        ({}, [EARLY] * 3, [Continue(-15), Continue(-30), AcceptEnd()]),
        ({"recover": "off"}, [EARLY], [AcceptEnd()]),
        ({}, [BROKEN] * 2, [AskAgain(), "schema_violation"]),
        (
            {},
            [EARLY, EARLY, BROKEN, EARLY],
            [Continue(-15), Continue(-30), AskAgain(), Continue(-15)],
        ),
        ({"is_streamed": True}, [BROKEN], ["schema_violation"]),
        ({}, [LOST] * 2, [StartOver(), "worker_lost"]),
        ({"has_sent": True}, [LOST] * 2, [Resume(), "worker_lost"]),
        ({"has_sent": True, "can_resume": False}, [LOST], ["worker_lost"]),
        ({"has_sent": True}, [FilesChanged("new")], ["worker_lost"]),
        ({}, [CacheFull(500, {})] * 4, [Resume(), Resume(), Resume(), "worker_error"]),
        ({"can_resume": False}, [CacheFull(500, {})], [StartOver()]),
        ({"names": "ab"}, [LOST] * 3, [StartOver(), StartOver(), "worker_lost"]),
        ({"names": "ab"}, [FULL] * 2, [StartOver(), "queue_full"]),
        ({"names": "ab", "has_sent": True}, [FULL], ["queue_full"]),
        ({"names": "ab"}, [WorkerRefused(400, {})], [400]),
        ({}, [WorkerRefused(500, {"message": "[json.exception.type_error.302] no"})], [400]),
    ],
)
def test_what_follows_each_fault(setup, faults, expected):
    assert outcomes(*retries_of(**setup)[:2], faults) == expected


def test_each_choice_has_its_own_tries():
    retries, _, _ = retries_of()
    assert retries.after(BROKEN, Progress(choice=0)) == AskAgain()
    assert retries.after(BROKEN, Progress(choice=1)) == AskAgain()


def test_a_fallback_is_recorded():
    retries, progress, trace = retries_of("ab")
    outcomes(retries, progress, [LOST, LOST])
    assert (retries.preset.name, trace.resolution.model, trace.resolution.fell_back) == (
        "b",
        "b",
        True,
    )
    assert trace.recoveries == ["retry", "fallback"]
