"""What `serve` prints when it is ready."""

import json
import shlex

import click

from gateway.apis.status import status_of
from gateway.core import Gateway

MODELS_SHOWN = 30


def print_banner(gateway: Gateway, port: int) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(gateway.settings.host, gateway.settings.host)
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    states = {name: status_of(gateway, preset) for name, preset in gateway.catalog.presets.items()}
    lines = ["", f"llama-gateway is serving at {click.style(address, bold=True)}", ""]
    width = max(map(len, states), default=0)
    for name, status in list(states.items())[:MODELS_SHOWN]:
        reason = status.get("error", "").partition("\n")[0]
        lines.append(f"  {name:{width}}  {status['value']}  {reason}".rstrip())
    if len(states) > MODELS_SHOWN:
        lines.append(f"  and {len(states) - MODELS_SHOWN} more")
    for notice in gateway.slow_builds():
        lines += ["", click.style(notice, fg="yellow")]
    if usable := [name for name, status in states.items() if not status.get("failed")]:
        model = min(usable, key=lambda name: states[name]["value"] != "loaded")
        body = json.dumps(
            {
                "model": model,
                "messages": [{"role": "user", "content": "What is the capital of France?"}],
            }
        )
        key = ' -H "Authorization: Bearer $KEY"' if gateway.keys else ""
        curl = f"curl {address}/v1/chat/completions -H 'Content-Type: application/json'{key} -d {shlex.quote(body)}"
        lines += ["", "Try it:", f"  {curl}"]
    click.echo("\n".join(lines) + "\n")
