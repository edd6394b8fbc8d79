"""`llama-gateway render`."""

import asyncio
import json
import sys
from typing import Any

import click

from backends.gguf.info import read_info
from backends.hub.fetch import fetch_files
from backends.workers.model_info import with_preset_template
from gateway.access.caller import Caller
from gateway.apis.openai_chat.decode import decode
from gateway.chat.request import ChatRequest
from gateway.cli.client import Client, with_client
from gateway.cli.options import MODEL_SETTINGS, read_settings, setting_options
from gateway.core import Gateway
from gateway.models import disabled
from gateway.observe.trace import Trace
from gateway.presets.configured import configured_catalog, names_no_models
from gateway.prompt.defaults import apply_profile
from gateway.prompt.make import RenderedPrompt, make_prompt
from gateway.settings import Settings
from gateway.turn.explain import Explanation, explain, explanation
from gateway.turn.model_text import model_text


@click.command()
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print what POST /apply-template returns.")
@setting_options(*MODEL_SETTINGS, "llama_server")
@with_client
def render(client: Client, model: str, as_json: bool, **flags: Any) -> None:
    """Print the prompt for the chat request on standard input. Its kwargs go to standard error.

    If no preset file or folder is given, a running gateway is asked, which loads the model.
    """
    try:
        body = json.load(sys.stdin.buffer)
        if not isinstance(body, dict):
            raise ValueError("it is not an object")
    except ValueError as error:
        example = '{"messages": [{"role": "user", "content": "Hi"}]}'
        raise click.ClickException(
            f"standard input must be a chat request such as {example}: {error}"
        ) from error
    settings, body = read_settings(flags), body | {"model": model}
    shown = client.call_if_running("/apply-template", body) if names_no_models(settings) else None
    shown = shown or asyncio.run(_explain(settings, decode(body)))
    if as_json:
        click.echo(json.dumps(shown, indent=2, ensure_ascii=False))
        return
    click.echo(f"dialect: {shown['dialect']}", err=True)
    for name, value in shown["kwargs"].items():
        click.echo(
            f"{name} = {json.dumps(value)} (from the {shown['kwarg_sources'][name]})", err=True
        )
    sys.stdout.write(shown["prompt"])


async def _explain(settings: Settings, request: ChatRequest) -> Explanation:
    """A known family needs only the file's header. Any other prompt needs its worker started."""
    gateway = Gateway(settings, configured_catalog(settings))
    try:
        usable, _ = gateway.models.resolve(request.model, Caller())
        if not usable:
            raise disabled(gateway.models.find(request.model, Caller()))
        preset = usable[0]
        spec, profile = preset.worker, preset.profile
        if not spec.is_external and (
            path := fetch_files(settings.cache, spec.options).get("model")
        ):
            info = with_preset_template(read_info(path), spec.options)
            model = model_text(spec, info, "<__media__>", spec.engine != "python")
            with_defaults = apply_profile(request, profile)
            prompt = await gateway.sandbox.run(spec.id, make_prompt, model, with_defaults, profile)
            if isinstance(prompt, RenderedPrompt):
                return explanation(prompt, prompt.text)
        return await explain(gateway.turn(Caller(), Trace()), request)
    finally:
        await gateway.close()
