"""`llama-gateway chat`."""

import json
import sys

import click

from gateway.cli.client import Client, printable, with_client


@click.command()
@click.argument("model")
@click.argument("prompt", nargs=-1)
@click.option("--think/--no-think", default=None, help="Turn thinking on or off.")
@with_client
def chat(client: Client, model: str, prompt: tuple[str, ...], think: bool | None) -> None:
    """Talk to a model: once with PROMPT or piped text, or else until Ctrl-D. Reasoning goes to standard error."""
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
    answer, thinking = [], False
    with client.open("/v1/chat/completions", body) as response:
        for chunk in (json.loads(line[6:]) for line in response if line.startswith(b"data: {")):
            if "error" in chunk:
                raise click.ClickException(printable(chunk["error"]["message"]))
            delta = chunk["choices"][0]["delta"]
            if thought := delta.get("reasoning_content"):
                click.secho(printable(thought), dim=True, nl=False, err=True)
                thinking = True
            elif text := delta.get("content"):
                click.echo("\n" * thinking, nl=False, err=True)
                click.echo(printable(text) if sys.stdout.isatty() else text, nl=False, color=True)
                answer.append(text)
                thinking = False
    click.echo()
    return "".join(answer)
