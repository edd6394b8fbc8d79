"""`llama-gateway serve`."""

import asyncio
import logging
import signal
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
from gateway.core import Gateway
from gateway.observe.log import set_up_logging
from gateway.presets.catalog import Catalog
from gateway.presets.configured import configured_catalog
from gateway.settings import Settings

logger = logging.getLogger(__name__)


@click.command()
@setting_options()
@click.argument("worker_args", nargs=-1, metavar="[-- LLAMA_SERVER_FLAGS]")
def serve(worker_args: tuple[str, ...], **flags: Any) -> None:
    """Serve the models of a preset file. Flags after -- go to every worker."""
    settings = read_settings(flags)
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

    def reload_on_hangup() -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, lambda: gateway.spawn(gateway.reload()))

    app = create_app(gateway, lambda: print_banner(settings, gateway.models, bool(gateway.keys)))
    app.on_startup.append(reload_on_hangup)
    server.run(app, listener, settings)


def _catalog_with_binary(settings: Settings, worker_args: tuple[str, ...]) -> Catalog:
    """Keys are judged by the binary's own --help, so install one first if a model needs it."""
    catalog = configured_catalog(settings, worker_args)
    specs = (preset.worker for preset in catalog.presets.values() if not preset.disabled)
    needy = next(
        (spec for spec in specs if not spec.urls and not spec.binary and spec.engine != "python"),
        None,
    )
    if needy and find_binary(settings.cache, settings.llama_server) is None:
        try:
            default_binary_for(settings.cache, needy, None)
        except BackendError as error:
            logger.error("%s", error)
        return configured_catalog(settings, worker_args)
    return catalog
