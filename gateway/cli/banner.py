"""What `serve` prints when it is ready."""

import json
import re
import shlex

import click

from gateway.access.keys import Keys
from gateway.cli.terminal import printable
from gateway.models import Models
from gateway.settings import Settings

MODELS_SHOWN = 30


async def print_banner(settings: Settings, models: Models, keys: Keys) -> None:
    notices = await models.build_notices()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    address = settings.url_at(host)
    states = {name: models.status(preset) for name, preset in models.catalog.presets.items()}
    # A browser sends a fragment to no server, so the token reaches no proxy's log and no Referer.
    fragment = f"#token={keys.admin_token}" if keys.admin_token else ""
    lines = [
        "",
        f"llama-gateway is serving at {click.style(address, bold=True)}",
        f"Console: {address}/{fragment}",
        "",
    ]
    width = max(map(len, states), default=0)
    for name, status in list(states.items())[:MODELS_SHOWN]:
        reason = status.get("error", "").partition("\n")[0]
        lines.append(printable(f"  {name:{width}}  {status['value']}  {reason}".rstrip()))
    if len(states) > MODELS_SHOWN:
        lines.append(f"  and {len(states) - MODELS_SHOWN} more")
    for notice in notices:
        lines += ["", click.style(printable(notice), fg="yellow")]
    if usable := [name for name, status in states.items() if not status.get("failed")]:
        model = min(usable, key=lambda name: _example_rank(models, name))
        body = json.dumps(
            {
                "model": model,
                "messages": [{"role": "user", "content": "What is the capital of France?"}],
            }
        )
        key = ' -H "Authorization: Bearer $KEY"' if keys else ""
        url, kind = f"{address}/v1/chat/completions", "-H 'Content-Type: application/json'"
        curl = f"curl {url} {kind}{key} -d {shlex.quote(body)}"
        lines += ["", "Try it:", f"  {curl}"]
    click.echo("\n".join(lines) + "\n")


def _example_rank(models: Models, name: str) -> tuple[bool, ...]:
    """A loaded model is best to try, and then one that needs no download and seems to chat."""
    preset = models.catalog.presets[name]
    return (
        models.status(preset)["value"] != "loaded",
        preset.source == "preset",
        re.search("embed|rerank|minilm|bge", name, re.IGNORECASE) is not None,
    )
