"""Runs the checks in turn, and gives each one's outcome."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gateway.chat.request import Json
from gateway.cli.probe.checks import CHECKS, END_MARKER, Check
from gateway.cli.probe.diagnosis import (
    OWN_TEMPLATE,
    cause_of,
    error_in,
    flaw_in,
    repaired_call,
    thought_as_answer,
)
from gateway.cli.probe.fixes import likely_fixes
from gateway.cli.probe.results import Advice, Lines, Raw, Reply, Verdict
from gateway.cli.probe.session import Session
from gateway.presets.trial import FIELD as TRIAL_FIELD
from gateway.presets.trial import NO_CHANGE

COMMON_END_MARKER = "<|im_end|>"


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: Verdict
    turns: list[Reply] = field(default_factory=list)
    raw: Raw = field(default_factory=Raw)
    fix: Lines | None = None
    """The preset lines with which the check passed."""
    tried: list[Lines] | None = None
    """Those with which it still failed. None if this key may try no settings."""


def run_checks(session: Session) -> Iterator[Outcome]:
    first, *others = CHECKS
    yield (opening := _with_fix(session, first, can_think=False))
    can_think = False
    for check in others:
        if opening.turns[0].error:  # Each try could be another slow load that fails.
            yield Outcome(check.name, Verdict("skip", "The first request failed."))
        else:
            yield (outcome := _with_fix(session, check, can_think))
            can_think = can_think or any(reply.reasoning for reply in outcome.turns)


def _with_fix(session: Session, check: Check, can_think: bool) -> Outcome:
    """A check that fails is run again with each likely fix, until one makes it pass."""
    outcome = _run(session, check)
    advice = outcome.verdict.advice
    if outcome.verdict.status != "fail" or not advice or not session.is_admin:
        return outcome
    tried: list[Lines] = []
    for lines in likely_fixes(check, advice, can_think):
        again = _run(session, replace(check, fields=check.fields | {TRIAL_FIELD: lines}))
        if again.verdict.status != "fail":
            verdict = outcome.verdict._replace(advice=_cured(advice, lines))
            return replace(outcome, verdict=verdict, fix=lines, tried=tried)
        if again.turns[0].error != NO_CHANGE:
            tried.append(lines)
    if advice.lines in tried:
        advice = advice._replace(key="chat-template-file", change=OWN_TEMPLATE, lines=None)
    return replace(outcome, verdict=outcome.verdict._replace(advice=advice), tried=tried)


def _cured(guess: Advice, lines: Lines) -> Advice:
    if lines == guess.lines:
        return guess
    settings = " and ".join(f"`{key} = {value}`" for key, value in lines.items())
    why = "The model gets this right with another setting."
    return Advice("preset", why, next(iter(lines)), f"Set {settings}.", lines)


def _run(session: Session, check: Check) -> Outcome:
    turns = _converse(session, check)
    last, dialect = turns[-1], session.listing["dialect"]
    flaw = flaw_in(last, dialect) if check.reads_reply else None
    verdict = error_in(last) or flaw or check.judge(turns)
    needs_raw = verdict.status == "fail" or last.calls or check.forbids_thought
    if not (check.reads_reply and needs_raw):
        return Outcome(check.name, verdict, turns)
    raw = Raw() if last.error else session.raw(last)
    if TRIAL_FIELD in check.fields:
        dialect = raw.dialect or dialect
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
