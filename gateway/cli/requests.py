"""`requests` and `why`."""

import json
import re
import time
from datetime import date, datetime
from typing import Any
from urllib.parse import quote, urlencode

import click

from gateway.cli.client import Client, with_client
from gateway.cli.terminal import print_line, print_table, printable, prompt_progress
from gateway.observe.records import MAX_LISTED, Figures, Running, bare_id
from gateway.observe.why import explain_running

COLUMNS = ("ID", "ENDED", "MODEL", "KEY", "STATE", "SECONDS", "NOTE")
LONGEST_NOTE = 70
SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _moment(_: click.Context, __: click.Parameter, text: str | None) -> float:
    """Seconds since the epoch, from an age or from a time. A time with no zone is local."""
    if text is None:
        return 0
    if age := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", text):
        return max(time.time() - float(age[1]) * SECONDS_IN[age[2]], 0)
    try:
        return max(datetime.fromisoformat(text).timestamp(), 0)
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "give an age such as 90m, 12h or 2d, or a time such as '2026-03-01 14:00'"
        ) from None


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option(
    "-n",
    "--last",
    default=20,
    type=click.IntRange(0, MAX_LISTED),
    metavar="N",
    show_default=True,
    help="How many ended requests to list.",
)
@click.option(
    "--since",
    callback=_moment,
    metavar="WHEN",
    help="List only those that ended since an age such as 2d, or a time such as 2026-03-01.",
)
@click.option(
    "--slower-than",
    default=0.0,
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="List only those that took at least this long.",
)
@with_client
def requests(client: Client, as_json: bool, last: int, since: float, slower_than: float) -> None:
    """List the running requests, and those that have ended, newest first."""
    report = _report(client, last=last, since=since, slower_than=slower_than)
    running = [each for each in report["running"] if each["seconds"] >= slower_than]
    ended = report["requests"]
    if as_json:
        click.echo(json.dumps({"running": running, "requests": ended}, indent=2))
    else:
        print_table([COLUMNS, *map(_running_row, running), *map(_ended_row, ended)])


def _report(client: Client, **filters: object) -> Any:
    report = client.call(f"/admin/requests?{urlencode(filters)}")
    if problem := report["history_error"]:
        print_line(problem, fg="yellow", err=True)
    return report


def _local_end(request: Figures) -> datetime:
    return datetime.fromisoformat(request["time"]).astimezone()


def _running_row(request: Running) -> tuple[str, ...]:
    note = ""
    if request["phase"] == "reply":
        note = f"{request['output_tokens']:,} tokens written"
    elif request["prompt_tokens"]:
        note = prompt_progress(
            request["processed_tokens"], request["prompt_tokens"], request["seconds_left"]
        )
    who = (request["model"] or "-", request["key"] or "-")
    return (request["id"], "-", *who, request["phase"], f"{request['seconds']:.1f}", note)


def _ended_row(request: Figures) -> tuple[str, ...]:
    note = request["message"] or ", ".join([*request["repairs"], *request["recoveries"]])
    if request["fallback_cause"] and not request["message"]:
        note = f"fallback for {request['asked_model']}"
    elif (miss := request["cache_miss"]) and not request["message"]:
        note = f"{miss['tokens']:,} tokens again: {miss['cause']}"
    end = _local_end(request)
    return (
        request["id"],
        f"{end:%H:%M:%S}" if end.date() == date.today() else f"{end:%Y-%m-%d %H:%M:%S}",
        request["model"] or request["asked_model"] or "-",
        request["key"] or "-",
        f"{request['status']} {request['outcome']}" if request["status"] else request["outcome"],
        f"{request['seconds']:.1f}",
        note if len(note) <= LONGEST_NOTE else note[:LONGEST_NOTE] + "...",
    )


def _is_for_an_unknown_route(request: Figures) -> bool:
    names_a_model = request["asked_model"] or request["error"] == "model_not_found"
    return request["status"] in (404, 405) and not names_a_model


@click.command()
@click.argument("id", required=False)
@with_client
def why(client: Client, id: str | None) -> None:
    """Explain a request: where its time went, what was repaired, and what to change.

    ID is its x-request-id, its answer's id, or the beginning of either. Without one, it is the
    request that ended last, leaving aside those for unknown routes.
    """
    wanted = bare_id(id or "")
    report = _report(client, id=wanted)
    ended = report["requests"]
    running = [each for each in report["running"] if each["id"].startswith(wanted)]
    if not id:  # Some clients keep asking for a route that is not offered.
        ended.sort(key=_is_for_an_unknown_route)
    if not ended and not running:
        raise click.ClickException(
            "no recent request has this id; `requests` lists them" if id else "there was no request"
        )
    if id and len(ended + running) > 1:
        raise click.ClickException("several requests have an id that begins so")
    if not ended:
        print_line(f"Request {running[0]['id']}", bold=True)
        click.echo(printable("\n".join(explain_running(running[0])), prose=True))
        return
    when = f"{_local_end(ended[0]):%Y-%m-%d at %H:%M:%S}"
    print_line(f"Request {ended[0]['id']}, which ended on {when}", bold=True)
    record = client.call(f"/admin/requests/{quote(ended[0]['id'], safe='')}")
    click.echo(printable("\n".join(record["why"]), prose=True))
    for name, text in record.get("parting", {}).items():
        print_line(f"Where the prompts part, {name}: {text}")
