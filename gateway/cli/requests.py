"""`requests` and `why`."""

import json
from datetime import datetime
from urllib.parse import quote

import click

from gateway.cli.client import Client, with_client
from gateway.cli.terminal import print_line, print_table, printable
from gateway.observe.records import Figures, Running, bare_id
from gateway.observe.why import explain_running

COLUMNS = ("ID", "ENDED", "MODEL", "KEY", "STATE", "SECONDS", "NOTE")
LONGEST_NOTE = 70


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option(
    "-n",
    "--last",
    default=20,
    type=click.IntRange(0),
    metavar="N",
    show_default=True,
    help="How many ended requests to list.",
)
@with_client
def requests(client: Client, as_json: bool, last: int) -> None:
    """List the running requests, and the recent ones, newest first."""
    report = client.call("/admin/requests")
    running, ended = report["running"], report["requests"][:last]
    if as_json:
        click.echo(json.dumps({"running": running, "requests": ended}, indent=2))
    else:
        print_table([COLUMNS, *map(_running_row, running), *map(_ended_row, ended)])


def _running_row(request: Running) -> tuple[str, ...]:
    note = ""
    if request["phase"] == "reply":
        note = f"{request['output_tokens']:,} tokens written"
    elif request["prompt_tokens"]:
        note = f"{request['processed_tokens']:,} of {request['prompt_tokens']:,} tokens read"
    who = (request["model"] or "-", request["key"] or "-")
    return (request["id"], "-", *who, request["phase"], f"{request['seconds']:.1f}", note)


def _ended_row(request: Figures) -> tuple[str, ...]:
    note = request["message"] or ", ".join([*request["repairs"], *request["recoveries"]])
    if request["fallback_cause"] and not request["message"]:
        note = f"fallback for {request['asked_model']}"
    elif (miss := request["cache_miss"]) and not request["message"]:
        note = f"{miss['tokens']:,} tokens again: {miss['cause']}"
    return (
        request["id"],
        f"{datetime.fromisoformat(request['time']).astimezone():%H:%M:%S}",
        request["model"] or request["asked_model"] or "-",
        request["key"] or "-",
        f"{request['status']} {request['outcome']}",
        f"{request['seconds']:.1f}",
        note if len(note) <= LONGEST_NOTE else note[:LONGEST_NOTE] + "...",
    )


@click.command()
@click.argument("id", required=False)
@with_client
def why(client: Client, id: str | None) -> None:
    """Explain a request: where its time went, what was repaired, and what to change.

    ID is its x-request-id, its answer's id, or the beginning of either. Without one, it is the
    request that ended last, leaving aside those for unknown routes.
    """
    report = client.call("/admin/requests")
    wanted = bare_id(id or "")
    ended = [each for each in report["requests"] if each["id"].startswith(wanted)]
    running = [each for each in report["running"] if each["id"].startswith(wanted)]
    if not id:  # Some clients keep asking for a route that is not offered.
        ended.sort(key=lambda each: each["status"] in (404, 405) and not each["asked_model"])
    if not ended and not running:
        raise click.ClickException(
            "no recent request has this id; `requests` lists them" if id else "there was no request"
        )
    if id and len(ended + running) > 1:
        raise click.ClickException("several requests have an id that begins so")
    print_line(f"Request {(ended or running)[0]['id']}", bold=True)
    if not ended:
        click.echo(printable("\n".join(explain_running(running[0])), prose=True))
        return
    record = client.call(f"/admin/requests/{quote(ended[0]['id'], safe='')}")
    click.echo(printable("\n".join(record["why"]), prose=True))
    for name, text in record.get("parting", {}).items():
        print_line(f"Where the prompts part, {name}: {text}")
