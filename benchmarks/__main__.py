"""`make bench`."""

import resource
import tempfile
from dataclasses import replace
from pathlib import Path

import click

from benchmarks import (
    beside_ollama,
    overhead,
    peers,
    prompt_tokens,
    real_model,
    report,
    saved_state,
    waits,
)
from benchmarks.answers import table as answers
from benchmarks.results import LOOKS, settle

PARTS = [
    *beside_ollama.PARTS,
    *real_model.PARTS,
    *waits.PARTS,
    *saved_state.PARTS,
    *prompt_tokens.PARTS,
    *overhead.PARTS,
]
TARGETS = [target for part in PARTS for target in part.targets]
NAMES = [row.name for row in (*answers.ROWS, *TARGETS)]
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


@click.command(epilog=f"Rows: {', '.join(NAMES)}.")
@click.argument("names", nargs=-1, type=click.Choice(NAMES), metavar="[ROW]...")
@click.option(
    "--rounds",
    "--repeats",
    default=max(LOOKS),
    show_default=True,
    type=click.IntRange(min(LOOKS), max(LOOKS)),
    help="The most rounds for a row.",
)
@click.option("--seconds", type=click.FloatRange(0), help="Another time cap for each row.")
@click.option("--print-only", is_flag=True, help="Leave docs/ as it is.")
@click.option(
    "--server",
    "servers",
    multiple=True,
    type=click.Choice(answers.PEERS),
    help="Ask only this server for right answers.",
)
@click.option("--first", default=0, help="Ask other questions, from this one on. It only prints.")
@click.option("--key", "keys", multiple=True, help="A preset line for answers. It only prints.")
@click.option("--replies", type=Path, help="Add each reply to this file.")
def main(
    names: tuple[str, ...],
    rounds: int,
    seconds: float | None,
    print_only: bool,
    servers: tuple[str, ...],
    first: int,
    keys: tuple[str, ...],
    replies: Path | None,
) -> None:
    """Compare the gateway with its peers, and update each ROW, or all, in docs/performance.md."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = 8192 if most_files < 0 else min(most_files, 8192)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, most_files))
    setup = peers.setup()
    click.echo(f"{peers.engine()}\n{setup}")
    run = answers.Run(first, keys, replies)
    for questions in (row for row in answers.ROWS if row.name in (names or NAMES)):
        for server in servers or answers.PEERS:
            cells = run.score(questions, server)
            click.echo(f"{questions.name}, {server}: {cells[server]} of {cells['Asked']}")
            if not (print_only or first or keys):
                answers.update(PAGE, cells)
    for part in PARTS:
        wanted = [target for target in part.targets if target.name in (names or NAMES)]
        if not wanted:
            continue
        click.echo(report.line(report.COLUMNS[:-1]))
        with tempfile.TemporaryDirectory() as folder, part.start(Path(folder)) as samplers:
            for target in wanted:
                capped = target if seconds is None else replace(target, seconds=seconds)
                row = settle(capped, samplers[target], rounds)
                click.echo(report.line(list(report.cells(row).values())))
                if not print_only:
                    report.update(PAGE, TARGETS, row, setup)


main()
