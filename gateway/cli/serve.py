"""`llama-gateway serve`."""

import asyncio
import logging
import signal
from pathlib import Path
from typing import Any

import click

from backends.cache import using
from backends.errors import BackendError
from backends.programs.binaries import default_binary_for, find_binary
from backends.programs.fallbacks import replace_fallbacks
from backends.threads import in_background
from gateway.access.keys import Keys
from gateway.access.origins import is_loopback
from gateway.access.token_file import TokenFile, listener_name
from gateway.app import create_app
from gateway.cli.banner import print_banner
from gateway.cli.options import read_settings, setting_options
from gateway.core import Gateway
from gateway.observe.log import set_up_logging
from gateway.presets.catalog import REPOSITORY, Catalog, reference_of
from gateway.presets.configured import configured_catalog
from gateway.settings import Settings, state_folder
from gateway.web import server
from gateway.web.tls import server_context

logger = logging.getLogger(__name__)
serve_arguments = click.argument(
    "words", nargs=-1, metavar="[FILE | FOLDER | USER/REPO] [-- LLAMA_SERVER_FLAGS]"
)


@click.command()
@setting_options()
@serve_arguments
def serve(words: tuple[str, ...], **flags: Any) -> None:
    """Serve the models that are named, or else all that are on this machine.

    FILE is a GGUF or a preset file. Flags after -- go to every worker.
    """
    settings, worker_args = read_arguments(words, flags)
    tls = server_context(settings)
    set_up_logging(settings.verbose)
    listener = server.bind(settings.host, settings.port)
    settings = settings.model_copy(update={"port": listener.getsockname()[1]})
    click.get_current_context().with_resource(using(settings.cache.folder))
    catalog = _catalog_with_binary(settings, worker_args)
    for problem in catalog.problems:
        logger.log(logging.ERROR if problem.severity == "error" else logging.WARNING, "%s", problem)
    state, address = state_folder(settings.state_dir), listener.getsockname()[:2]
    history_file = state / "requests" / f"{listener_name(*address)}.sqlite"
    gateway = Gateway(settings, catalog, worker_args, history_file)
    warn_if_open(settings, gateway.keys)

    def reload_on_hangup() -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, lambda: gateway.spawn(gateway.reload()))

    app = create_app(gateway, lambda: print_banner(settings, gateway.models, gateway.keys))
    app.on_startup.append(reload_on_hangup)
    app.on_startup.append(lambda: gateway.spawn(_replace_fallbacks(settings, catalog)))
    token_file = TokenFile(state, *address)
    # The token is written once we listen, since until then another gateway may get the address.
    app.on_startup.append(lambda: _save_token(token_file, gateway.keys.admin_token))
    app.on_shutdown.append(lambda: token_file.remove(gateway.keys.admin_token))
    server.run(app, listener, settings, tls)


def read_arguments(
    words: tuple[str, ...], flags: dict[str, Any]
) -> tuple[Settings, tuple[str, ...]]:
    """The settings, and the flags for every worker."""
    has_target = bool(words) and not words[0].startswith("-")
    settings = read_settings(flags | (_setting_for(words[0]) if has_target else {}))
    if settings.model and not settings.model.expanduser().is_file():
        raise click.UsageError(f"there is no file {settings.model}")
    return settings, words[1:] if has_target else words


def warn_if_open(settings: Settings, keys: Keys) -> None:
    # Compose writes an IPv6 address in brackets.
    addresses = (settings.host, settings.published_host.strip("[]"))
    if not (keys or any(map(is_loopback, addresses))):
        logger.warning(
            "no API key is set, so anyone who can reach %s may use, load and unload the models. "
            "Set LLAMA_GATEWAY_API_KEY.",
            settings.host,
        )


async def _replace_fallbacks(settings: Settings, catalog: Catalog) -> None:
    """The gateway serves on the fallback meanwhile, so a start never waits for the network."""
    specs = [preset.worker for preset in catalog.presets.values() if not preset.disabled]
    await in_background(lambda: replace_fallbacks(settings.cache, specs, settings.llama_server))


def _save_token(token_file: TokenFile, token: str | None) -> None:
    if token is None:
        token_file.remove(token_file.read())  # A gateway that was killed may have left one.
        return
    try:
        token_file.write(token)
    except OSError as error:
        logger.warning(
            "cannot write the admin token to %s: %s. The console's link works, but commands such "
            "as `ps` will be refused. Set LLAMA_GATEWAY_STATE_DIR to a folder that can be "
            "written, or give the commands the link's token in LLAMA_GATEWAY_ADMIN_KEY.",
            token_file.path,
            error.strerror,
        )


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
    """Preset keys are checked against llama-server's --help, so install it first if needed."""
    catalog = configured_catalog(settings, worker_args)
    specs = (preset.worker for preset in catalog.presets.values() if not preset.disabled)
    needing_default = [
        spec for spec in specs if not (spec.is_external or spec.binary or spec.engine == "python")
    ]
    if needing_default and find_binary(settings.cache, settings.llama_server) is None:
        try:
            default_binary_for(settings.cache, needing_default[0], None)
        except BackendError as error:
            logger.error("%s", error)
        return configured_catalog(settings, worker_args)
    return catalog
