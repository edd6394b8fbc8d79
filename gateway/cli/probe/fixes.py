"""The preset lines that may cure a failed check. `probe` tries each before it names one."""

from gateway.cli.probe.checks import Check
from gateway.cli.probe.results import Advice, Lines

FOR_A_CHECK: dict[str, tuple[Lines, ...]] = {
    "marker text": ({"markers": "mask"}, {"markers": "keep"}),
    "schema": ({"schema-in-prompt": "true"}, {"schema-in-prompt": "false"}),
    "tool result": ({"repair-history": "true"},),
}
FOR_ANY_CHECK: tuple[Lines, ...] = ({"dialect": "auto"}, {"dialect": "worker"}, {"recover": "on"})
THINKING: Lines = {"reasoning": "on", "force": "reasoning"}


def likely_fixes(check: Check, advice: Advice, can_think: bool) -> list[Lines]:
    """The likeliest comes first. The gateway refuses at once those that would change nothing."""
    if advice.cause == "server":
        return []
    fixes = [advice.lines] if advice.lines else []
    if check.reads_reply:
        fixes += [*FOR_A_CHECK.get(check.name, ()), *FOR_ANY_CHECK]
        fixes += [THINKING] if can_think and not check.forbids_thought else []
    return [lines for at, lines in enumerate(fixes) if lines not in fixes[:at]]
