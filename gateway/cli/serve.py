"""`llama-gateway serve`."""

import gc
import logging
import signal
import socket
from typing import Any

import click
import uvicorn

from backends.errors import BackendError
from backends.programs.binaries import default_binary_for, find_binary
from gateway.access.local import published_on_loopback
from gateway.access.origins import is_loopback
from gateway.app import create_app
from gateway.cli.banner import print_banner
from gateway.cli.options import read_settings, setting_options
from gateway.core import Gateway
from gateway.observe.log import set_up_logging
from gateway.presets.catalog import Catalog
from gateway.presets.configured import configured_catalog
from gateway.settings import Settings
from gateway.web.middleware import Front

logger = logging.getLogger(__name__)


@click.command()
@setting_options()
@click.argument("worker_args", nargs=-1, metavar="[-- LLAMA_SERVER_FLAGS]")
def serve(worker_args: tuple[str, ...], **flags: Any) -> None:
    """Serve the models of a preset file. Flags after -- go to every worker."""
    settings = read_settings(flags)
    set_up_logging(settings.verbose)
    listener = _bind(settings.host, settings.port)
    catalog = _catalog_with_binary(settings, worker_args)
    if "models-max" in catalog.router and "models_max" not in settings.model_fields_set:
        settings = read_settings(flags | {"models_max": catalog.router["models-max"]})
    for problem in catalog.problems:
        logger.log(logging.ERROR if problem.severity == "error" else logging.WARNING, "%s", problem)
    gateway = Gateway(settings, catalog, worker_args)
    if not gateway.keys and not is_loopback(settings.host) and not published_on_loopback(settings):
        logger.warning(
            "no API key is set, so anyone who can reach %s may use the models. Set LLAMA_GATEWAY_API_KEY. "
            "Admin routes answer only on loopback.",
            settings.host,
        )
    port = listener.getsockname()[1]
    config = uvicorn.Config(
        Front(create_app(gateway, port, lambda: print_banner(gateway, port)), gateway),
        interface="asgi3",
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=settings.drain_seconds,
    )
    # After a clean drain uvicorn raises the signal again, which would make the exit look like a crash.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    # What exists by now lives for good, and would be walked by every full collection.
    gc.freeze()
    uvicorn.Server(config).run([listener])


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


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        raise click.ClickException(
            f"cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from error
    return listener
