"""Runs the checks in turn, and gives each one's outcome."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gateway.chat.request import Json
from gateway.cli.probe.checks import CHECKS, END_MARKER, Check
from gateway.cli.probe.diagnosis import (
    cause_of,
    error_in,
    flaw_in,
    repaired_call,
    thought_as_answer,
)
from gateway.cli.probe.results import Raw, Reply, Verdict
from gateway.cli.probe.session import Session

COMMON_END_MARKER = "<|im_end|>"


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: Verdict
    turns: list[Reply] = field(default_factory=list)
    raw: Raw = field(default_factory=Raw)


def run_checks(session: Session) -> Iterator[Outcome]:
    first, *others = CHECKS
    yield (opening := _run(session, first))
    for check in others:
        if opening.turns[0].error:  # Each try could be another slow load that fails.
            yield Outcome(check.name, Verdict("skip", "The first request failed."))
        else:
            yield _run(session, check)


def _run(session: Session, check: Check) -> Outcome:
    turns = _converse(session, check)
    last, dialect = turns[-1], session.listing["dialect"]
    flaw = flaw_in(last, dialect) if check.reads_reply else None
    verdict = error_in(last) or flaw or check.judge(turns)
    needs_raw = verdict.status == "fail" or last.calls or check.forbids_thought
    if not (check.reads_reply and needs_raw):
        return Outcome(check.name, verdict, turns)
    raw = Raw() if last.error else session.raw(last)
    repaired = (
        repaired_call(last, raw, dialect) if last.calls else thought_as_answer(last, raw, dialect)
    )
    if repaired and (repaired.status == "fail" or verdict.status == "pass"):
        verdict = repaired
    if verdict.status == "fail":
        verdict = verdict._replace(advice=cause_of(last, raw, dialect, verdict.advice))
    return Outcome(check.name, verdict, turns, raw)


def _converse(session: Session, check: Check) -> list[Reply]:
    marker = session.props.get("eos_token") or COMMON_END_MARKER
    messages: list[Json] = [
        message | {"content": message["content"].replace(END_MARKER, marker)}
        for message in check.messages
    ]
    first = session.ask(check.fields | {"messages": messages})
    if first.error or not (more := check.follow_up(first)):
        return [first]
    return [first, session.ask(check.fields | {"messages": [*messages, *more]})]
