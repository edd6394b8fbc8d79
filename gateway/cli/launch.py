"""`llama-gateway launch`."""

import os
import shutil
import signal
import subprocess
import sys
from typing import Any

import click
import httpx

from gateway.cli.agents.table import AGENTS
from gateway.cli.agents.target import (
    KEY,
    Invocation,
    Target,
    listed_context,
    listed_model,
    loaded_context,
)
from gateway.cli.client import Client, first_key, with_client
from gateway.cli.on_demand import running_gateway
from gateway.cli.options import MODEL_SETTINGS, setting_options
from gateway.cli.terminal import print_line

PROGRAMS = {name: agent.program for name, agent in AGENTS.items() if agent.program}
AGENTS_ARGS = "launch.args"


class Launch(click.Command):
    """Keeps the words after `--` apart. click would take the first of them for MODEL."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[AGENTS_ARGS] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- ARGS]"]


@click.command(cls=Launch)
@click.argument("name", metavar="AGENT", type=click.Choice(list(PROGRAMS)))
@click.argument("model", required=False)
@setting_options(*MODEL_SETTINGS)
@with_client
def launch(client: Client, name: str, model: str | None, **flags: Any) -> None:
    """Start claude-code, codex or opencode on a model. ARGS go to the agent.

    If no gateway runs, one is started, and it stops when the agent ends. The options other than
    --url say what that gateway serves. The agent's config files are not changed.
    """
    agent, program = AGENTS[name], PROGRAMS[name]
    if not (path := shutil.which(program.name)):
        raise click.ClickException(
            f"`{program.name}` is not on PATH. Install {agent.title} with `{program.install}`."
        )
    with running_gateway(client, flags) as gateway:
        listed = listed_model(gateway, model)
        model = listed["id"]
        if expected := listed_context(listed):
            agent.checked_context(model, expected)  # Before a load that may take minutes.
        if listed["status"]["value"] != "loaded":
            print_line(f"Loading {model}. `llama-gateway ps` shows any download.", err=True)
        context = loaded_context(gateway, model) or expected
        target = Target(gateway.url, model, agent.checked_context(model, context), gateway)
        args = click.get_current_context().meta[AGENTS_ARGS]
        status = _run(path, program.invocation(target, args, _environment(gateway.url)))
    sys.exit(status)


def _environment(url: str) -> dict[str, str]:
    """Ours, with the one key that the agent is to send, and no proxy on its way to the gateway."""
    env = dict(os.environ)
    if key := first_key(KEY, "LLAMA_API_KEY", "LLAMA_GATEWAY_ADMIN_KEY"):
        env[KEY] = key
    direct = env.get("no_proxy") or env.get("NO_PROXY")
    if direct != "*":
        env["no_proxy"] = env["NO_PROXY"] = ",".join(filter(None, (direct, httpx.URL(url).host)))
    return env


def _run(path: str, invocation: Invocation) -> int:
    """Run the agent on our terminal, and return its exit status as a shell would."""
    # The terminal sends these to the agent too, which decides what they mean.
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)
    try:
        agent = subprocess.Popen([path, *invocation.args], env=invocation.env)
    except OSError as error:
        raise click.ClickException(f"cannot run {path}: {error.strerror}") from error
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: agent.send_signal(received))
    status = agent.wait()
    return status if status >= 0 else 128 - status
