"""`llama-gateway chat`."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import click

from gateway.cli.client import Client, with_client
from gateway.cli.terminal import printable, prompt_progress

ERASE_LINE = "\r\x1b[K"


@click.command()
@click.argument("model")
@click.argument("prompt", nargs=-1)
@click.option("--think/--no-think", default=None, help="Turn thinking on or off.")
@with_client
def chat(client: Client, model: str, prompt: tuple[str, ...], think: bool | None) -> None:
    """Talk to a model: once with PROMPT or piped text, or else until Ctrl-D.

    Reasoning goes to standard error. If that is a terminal, so does a long prompt's progress.
    """
    messages: list[dict[str, str]] = []
    interactive = not prompt and sys.stdin.isatty()
    while True:
        try:
            text = input("> ") if interactive else " ".join(prompt) or sys.stdin.read()
        except EOFError:
            return
        messages.append({"role": "user", "content": text})
        body = {
            "model": model,
            "messages": messages,
            "stream": True,
            "think": think,
            "reasoning_format": "auto",
            "return_progress": sys.stderr.isatty(),
        }
        messages.append({"role": "assistant", "content": _print_reply(client, body)})
        if not interactive:
            return


def _print_reply(client: Client, body: object) -> str:
    answer: list[str] = []
    thinking = False
    for chunk in _showing_progress(client.events("/v1/chat/completions", body)):
        if "error" in chunk:
            raise click.ClickException(printable(chunk["error"]["message"], prose=True))
        delta = chunk["choices"][0]["delta"]
        if thought := delta.get("reasoning_content"):
            click.secho(printable(thought, prose=True), dim=True, nl=False, err=True)
            thinking = True
        elif text := delta.get("content"):
            if thinking:
                click.echo(err=True)
                thinking = False
            shown = printable(text, prose=True) if sys.stdout.isatty() else text
            click.echo(shown, nl=False, color=True)
            answer.append(text)
    click.echo()
    return "".join(answer)


def _showing_progress(chunks: Iterable[Any]) -> Iterator[Any]:
    """The other chunks. A report after the reply has begun is not shown, as it would erase text."""
    is_shown = has_begun = False
    try:
        for chunk in chunks:
            if is_shown:
                click.echo(ERASE_LINE, nl=False, err=True)
            report = chunk.get("prompt_progress")
            if is_shown := bool(report) and not has_begun:
                line = prompt_progress(report["processed"], report["total"], report["seconds_left"])
                click.secho(line, dim=True, nl=False, err=True)
            if not report:
                has_begun = True
                yield chunk
    finally:
        if is_shown:
            click.echo(ERASE_LINE, nl=False, err=True)
