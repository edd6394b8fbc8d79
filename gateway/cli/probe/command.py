"""`llama-gateway probe`, and its table."""

import json
import sys
from collections import Counter
from collections.abc import Iterable

import click

from gateway.chat.request import Json
from gateway.cli.client import Client, NoGateway, with_client
from gateway.cli.probe.report import describe_model, describe_outcome
from gateway.cli.probe.run import run_checks
from gateway.cli.probe.session import Session
from gateway.cli.terminal import print_line

ROW = "{:<15} {:<6} {:>7} {:>6} {:>9} {:>9}  {}"
HEADINGS = ("CHECK", "RESULT", "SECONDS", "TOKENS", "PROMPT/S", "OUTPUT/S", "NOTE")
NUMBERS = ("seconds", "output_tokens", "prompt_per_second", "output_per_second")
COLOURS = {"fail": "red", "skip": "yellow"}
SHOWN_CHARACTERS = 1200
START_HINT = "`llama-gateway serve` starts one; leave it running, and probe from another terminal."


@click.command()
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print a report to paste into a bug report.")
@with_client
def probe(client: Client, model: str, as_json: bool) -> None:
    """Check that a model answers, thinks and calls tools through a running gateway.

    It exits with 1 if a check fails. A thinking model on a CPU can take many minutes.
    """
    if not model:
        raise click.UsageError("MODEL is empty. `llama-gateway ls` lists the models.")
    try:
        session = Session(client, model)
    except NoGateway as error:
        if client.has_explicit_url:
            raise
        raise NoGateway(f"{error.message} {START_HINT}") from error
    if sys.stderr.isatty():
        print_line(f"Loading and probing {session.name}. This can take minutes.", err=True)
    about = describe_model(session)
    outcomes = map(describe_outcome, run_checks(session))
    rows = list(outcomes) if as_json else _print_table(about, outcomes)
    passed = all(row["status"] != "fail" for row in rows)
    if as_json:
        # As ASCII, it holds no control code.
        click.echo(json.dumps(about | {"passed": passed, "checks": rows}, indent=2))
    else:
        _print_failures(rows)
    sys.exit(0 if passed else 1)


def _print_table(about: Json, outcomes: Iterable[Json]) -> list[Json]:
    """Each row is printed as its check ends."""
    facts = (f"{name} {about[name]}" for name in ("dialect", "context", "build") if about[name])
    print_line(", ".join((about["model"], *facts)), bold=True)
    print_line(ROW.format(*HEADINGS))
    rows = []
    for row in outcomes:
        numbers = (row[name] or "-" for name in NUMBERS)
        line = ROW.format(row["name"], row["status"], *numbers, row["detail"])
        print_line(line.rstrip(), fg=COLOURS.get(row["status"]))
        rows.append(row)
    return rows


def _print_failures(rows: list[Json]) -> None:
    for row in rows:
        if row["status"] == "fail":
            print_line("")
            print_line(f"{row['name']}: {row['detail']}", bold=True)
            _print_replies(row)
            print_line(f"  Likely cause: the {row['cause']}. {row['why']}")
            _print_fix(row)
    counts = Counter(row["status"] for row in rows)
    print_line("")
    print_line(f"{counts['pass']} passed, {counts['fail']} failed, {counts['skip']} skipped.")


def _print_fix(row: Json) -> None:
    if row["fix"]:
        print_line("  It passes with these lines in the model's preset:")
        for key, value in row["fix"].items():
            print_line(f"    {key} = {value}")
        return
    if row["tried"]:
        each = (", ".join(map(" = ".join, lines.items())) for lines in row["tried"])
        print_line(f"  It also fails with each of: {'; '.join(each)}.")
    print_line(f"  Try: {row['change']}")
    if row["tried"] is None:
        print_line("  With an admin key, the probe tries the likely settings itself.")


def _print_replies(row: Json) -> None:
    for reply in row["replies"]:
        calls = "\n".join(f"{call['name']} {call['arguments']}" for call in reply["calls"])
        parts = {
            "The model thought": reply["reasoning"],
            "The model said": reply["content"],
            "The model called": calls,
            "The error was": reply["error"],
        }
        if not any(parts.values()):
            print_line("  The model said nothing.")
        for label, text in parts.items():
            _print_quoted(label, text)
    if row["raw"] != row["replies"][-1]["content"]:
        _print_quoted("Asked again with no parser, it wrote", row["raw"])


def _print_quoted(label: str, text: str | None) -> None:
    if not text:
        return
    if (hidden := len(text) - SHOWN_CHARACTERS) > 0:
        half = SHOWN_CHARACTERS // 2
        text = f"{text[:half]}\n[{hidden} more characters are in --json]\n{text[-half:]}"
    print_line(f"  {label}:")
    for line in text.split("\n"):
        print_line(f"    | {line}")
