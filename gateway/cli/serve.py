"""`llama-gateway serve`."""

import asyncio
import logging
import signal
from pathlib import Path
from typing import Any

import click

from backends.errors import BackendError
from backends.programs.binaries import default_binary_for, find_binary
from gateway.access.local import published_on_loopback
from gateway.access.origins import is_loopback
from gateway.app import create_app
from gateway.cli import server
from gateway.cli.banner import print_banner
from gateway.cli.options import read_settings, setting_options
from gateway.cli.tls import server_context
from gateway.core import Gateway
from gateway.observe.log import set_up_logging
from gateway.presets.catalog import REPOSITORY, Catalog, reference_of
from gateway.presets.configured import configured_catalog
from gateway.settings import Settings

logger = logging.getLogger(__name__)


@click.command()
@setting_options()
@click.argument("words", nargs=-1, metavar="[FILE | FOLDER | USER/REPO] [-- LLAMA_SERVER_FLAGS]")
def serve(words: tuple[str, ...], **flags: Any) -> None:
    """Serve the models that are named, or else all that are on this machine.

    FILE is a GGUF or a preset file. Flags after -- go to every worker.
    """
    has_target = bool(words) and not words[0].startswith("-")
    worker_args = words[1:] if has_target else words
    settings = read_settings(flags | (_setting_for(words[0]) if has_target else {}))
    if settings.model and not settings.model.expanduser().is_file():
        raise click.UsageError(f"there is no file {settings.model}")
    tls = server_context(settings)
    set_up_logging(settings.verbose)
    listener = server.bind(settings.host, settings.port)
    settings = settings.model_copy(update={"port": listener.getsockname()[1]})
    catalog = _catalog_with_binary(settings, worker_args)
    for problem in catalog.problems:
        logger.log(logging.ERROR if problem.severity == "error" else logging.WARNING, "%s", problem)
    gateway = Gateway(settings, catalog, worker_args)
    if not (gateway.keys or is_loopback(settings.host) or published_on_loopback(settings)):
        logger.warning(
            "no API key is set, so anyone who can reach %s may use the models. "
            "Set LLAMA_GATEWAY_API_KEY. Admin routes answer only on loopback.",
            settings.host,
        )
    elif not gateway.keys:
        logger.info(
            "no key is set, so this machine's clients are admins. "
            "Set LLAMA_GATEWAY_ADMIN_KEY before you put a proxy or a tunnel in front."
        )

    def reload_on_hangup() -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, lambda: gateway.spawn(gateway.reload()))

    app = create_app(gateway, lambda: print_banner(settings, gateway.models, bool(gateway.keys)))
    app.on_startup.append(reload_on_hangup)
    server.run(app, listener, settings, tls)


def _setting_for(target: str) -> dict[str, str]:
    path = Path(target).expanduser()
    if path.is_dir():
        return {"models_dir": target}
    if path.is_file():
        with path.open("rb") as file:
            return {"model" if file.read(4) == b"GGUF" else "models_preset": target}
    is_a_file_name = path.suffix.lower() in (".gguf", ".ini", ".yaml", ".yml")
    if is_a_file_name or not REPOSITORY.fullmatch(reference_of(target)):
        raise click.UsageError(f"{target} is no file, no folder and no USER/REPO[:QUANT]")
    return {"hf_repo": target}


def _catalog_with_binary(settings: Settings, worker_args: tuple[str, ...]) -> Catalog:
    """Keys are judged by the binary's own --help, so install one first if a model needs it."""
    catalog = configured_catalog(settings, worker_args)
    specs = (preset.worker for preset in catalog.presets.values() if not preset.disabled)
    needy = next(
        (
            spec
            for spec in specs
            if not spec.is_external and not spec.binary and spec.engine != "python"
        ),
        None,
    )
    if needy and find_binary(settings.cache, settings.llama_server) is None:
        try:
            default_binary_for(settings.cache, needy, None)
        except BackendError as error:
            logger.error("%s", error)
        return configured_catalog(settings, worker_args)
    return catalog
