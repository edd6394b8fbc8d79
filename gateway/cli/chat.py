"""`llama-gateway chat`."""

import sys

import click

from gateway.cli.client import Client, with_client
from gateway.cli.terminal import printable


@click.command()
@click.argument("model")
@click.argument("prompt", nargs=-1)
@click.option("--think/--no-think", default=None, help="Turn thinking on or off.")
@with_client
def chat(client: Client, model: str, prompt: tuple[str, ...], think: bool | None) -> None:
    """Talk to a model: once with PROMPT or piped text, or else until Ctrl-D.

    Reasoning goes to standard error.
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
        }
        messages.append({"role": "assistant", "content": _print_reply(client, body)})
        if not interactive:
            return


def _print_reply(client: Client, body: object) -> str:
    answer: list[str] = []
    thinking = False
    for chunk in client.events("/v1/chat/completions", body):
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
