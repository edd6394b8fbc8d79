"""`llama-gateway service install` and `uninstall`."""

import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
import platformdirs

from backends.programs.flags import SECRET, known_flags
from gateway.access.keys import Keys
from gateway.cli.options import read_settings, setting_options
from gateway.cli.serve import read_arguments, serve_arguments, warn_if_open
from gateway.cli.service.environment import environment_text, service_environment
from gateway.cli.service.unit import MARK, unit_text
from gateway.cli.terminal import print_line, printable
from gateway.presets.catalog import Catalog
from gateway.presets.configured import configured_catalog
from gateway.settings import Settings, state_folder
from gateway.web.server import bind
from gateway.web.tls import server_context

UNIT = "llama-gateway.service"
START = "systemctl --user enable --now llama-gateway"
SPARE_STOP_SECONDS = 40
NEXT_STEPS = """\
Its state:  systemctl --user status llama-gateway
Its log:    journalctl --user-unit llama-gateway -f
It runs while you are logged in. To start it at boot and keep it running: loginctl enable-linger"""


class SystemctlFailed(click.ClickException):
    """Often the user has no systemd running, as in a container or after `su`."""


@click.group()
def service() -> None:
    """Run the gateway as a systemd service of this user, with no root."""


@service.command()
@click.option("--no-start", is_flag=True, help="Only write the files.")
@click.option("--force", is_flag=True, help="Replace an installed service and all its settings.")
@setting_options()
@serve_arguments
def install(words: tuple[str, ...], no_start: bool, force: bool, **flags: Any) -> None:
    """Install and start a service that does what `serve` would do here with the same arguments.

    Its settings and keys go into a file that only you can read.
    """
    if not (no_start or shutil.which("systemctl")):
        raise click.ClickException("this machine has no systemd; run `serve` in another way")
    settings, worker_args = read_arguments(words, flags)
    _refuse_secrets(worker_args)
    stop_seconds = _stop_seconds(settings, _checked_catalog(settings, worker_args))
    unit, environment = _files()
    argv = [_program(), "serve", *(["--", *worker_args] if worker_args else [])]
    variables = service_environment(settings)
    texts = {
        environment: environment_text(variables),
        unit: unit_text(argv, Path.cwd(), environment, stop_seconds),
    }
    with _explaining_faults():
        if not force:
            _refuse_to_replace(texts)
        if not (no_start or _is_active()):
            bind(settings.host, settings.port).close()  # Else the service would fail unseen.
        for path, text in texts.items():
            _write(path, text)
    print_line(f"Wrote {unit}")
    print_line(f"Wrote {environment}, with {', '.join(variables)}")
    if no_start:
        click.echo(f"To start it:  {START}")
    else:
        _start(unit)
        print_line(f"Started the service, which will listen at {settings.url_at(settings.host)}")
    click.echo(NEXT_STEPS)


@service.command()
def uninstall() -> None:
    """Stop the service, and delete its unit and its settings. The cache and the state stay."""
    unit, environment = _files()
    with _explaining_faults():
        if not unit.exists():
            click.echo("No service is installed")
            return
        if MARK not in unit.read_text(errors="replace"):
            raise click.ClickException(
                f"`service install` did not write {unit}; remove it yourself"
            )
        try:
            _systemctl("disable", "--now", UNIT)
        except SystemctlFailed as failure:
            click.echo(
                f"If the service is running, it was not stopped: {failure.message}", err=True
            )
        for path in (unit.parent / "default.target.wants" / UNIT, unit, environment):
            if os.path.lexists(path):
                path.unlink()
                print_line(f"Deleted {path}")
    with suppress(OSError):
        environment.parent.rmdir()  # It stays if the user keeps other files there.
    with suppress(SystemctlFailed):
        _systemctl("daemon-reload")
    print_line(f"The cache is {read_settings({}).cache.folder}, and the state is {state_folder()}")


def _files() -> tuple[Path, Path]:
    config = platformdirs.user_config_path().absolute()
    return config / "systemd" / "user" / UNIT, config / "llama-gateway" / "service.env"


def _program() -> str:
    """The script of this environment, which keeps its path through an upgrade."""
    script = shutil.which("llama-gateway", path=os.path.dirname(sys.executable))
    return os.path.abspath(script or sys.argv[0])


def _refuse_secrets(worker_args: Sequence[str]) -> None:
    given = {word.partition("=")[0].replace("_", "-").lstrip("-") for word in worker_args}
    for flag in known_flags():
        if flag.name in SECRET and not given.isdisjoint(name.lstrip("-") for name in flag.names):
            raise click.UsageError(
                f"other users can read a service's command line, so --{flag.name} cannot follow "
                "--. Set HF_TOKEN for a token, and give --api-key before the --."
            )


def _checked_catalog(settings: Settings, worker_args: Sequence[str]) -> Catalog:
    """Report here what would stop `serve`, since a service reports it only in its log."""
    server_context(settings)
    warn_if_open(settings, Keys(settings))
    catalog = configured_catalog(settings, worker_args)
    for problem in catalog.problems:
        print_line(str(problem), err=True)
    return catalog


def _stop_seconds(settings: Settings, catalog: Catalog) -> int:
    slowest = max((spec.stop_timeout for spec in catalog.workers.values()), default=0)
    needed = settings.drain_seconds + settings.slot_save_seconds + slowest
    return math.ceil(needed) + SPARE_STOP_SECONDS


def _refuse_to_replace(texts: dict[Path, str]) -> None:
    """The files may hold the user's edits, and the only copy of a key."""
    for path, text in texts.items():
        if path.exists() and path.read_bytes() != text.encode():
            raise click.ClickException(
                f"{printable(str(path))} exists with other settings. Edit it, or give --force to "
                "replace all of them, keys included."
            )


def _write(path: Path, text: str) -> None:
    """The file is never half written, and never readable by others."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        file.write(text.encode())
    os.replace(file.name, path)


@contextmanager
def _explaining_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise click.ClickException(f"cannot change the service's files: {error}") from error


def _is_active() -> bool:
    with suppress(SystemctlFailed):
        _systemctl("is-active", UNIT)
        return True
    return False


def _start(unit: Path) -> None:
    try:
        # By its path, since the user's systemd may have another XDG_CONFIG_HOME than this shell.
        _systemctl("enable", str(unit))
        _systemctl("restart", UNIT)
    except SystemctlFailed as failure:
        raise click.ClickException(
            f"the service was not started: {failure.message}\nIf systemd was out of reach, log in "
            f"as this user, not with `su` or `sudo`, and run: {START}"
        ) from failure


def _systemctl(*words: str) -> None:
    argv = ["systemctl", "--user", *words]
    try:
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise SystemctlFailed(f"cannot run systemctl: {error.strerror}") from error
    if done.returncode:
        said = printable(done.stderr.strip(), prose=True)
        raise SystemctlFailed(f"`systemctl --user {words[0]}` failed: {said}")
