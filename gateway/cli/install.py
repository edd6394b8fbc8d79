"""`llama-gateway install`."""

import logging
from typing import Any

import click

from backends.programs.advice import build_notices
from backends.programs.binaries import present_binary, to_install
from backends.programs.command import own_command
from backends.programs.install import install_best
from backends.programs.installs import BACKENDS
from backends.programs.source import install_from_source
from backends.spec import WorkerSpec
from gateway.cli.options import read_settings, setting_options
from gateway.cli.terminal import print_line


@click.command()
@click.option(
    "--backend",
    type=click.Choice(["auto", *BACKENDS], case_sensitive=False),
    help="What it is to run on. `auto`, the default unless LLAMA_GATEWAY_BACKEND is set, takes "
    "the best that this machine has a driver for.",
)
@click.option("--build", metavar="N|latest", help="A llama.cpp build in place of the pinned one.")
@click.option("--from-source", is_flag=True, help="Compile it for this machine.")
@setting_options("llama_server")
def install(build: str | None, from_source: bool, **flags: Any) -> None:
    """Install or update llama-server, and print where it is."""
    if from_source and build:
        raise click.UsageError("--from-source compiles one pinned build; leave out --build.")
    logging.basicConfig(format="%(message)s")
    settings = read_settings(flags)
    spec = WorkerSpec("", backend=settings.backend)
    backends = to_install(settings.cache, spec)
    done = (
        install_from_source(settings.cache, settings.backend)
        if from_source
        else install_best(settings.cache, backends, build)
    )
    click.echo(f"Installed llama.cpp {done}.", err=True)
    click.echo(done.program)
    taken = present_binary(settings.cache, spec, settings.llama_server)
    if taken == str(done.program):
        outcome = (
            "Workers take it at their next load. For a model that is loaded now, run "
            f"`{own_command()} unload MODEL` or restart the gateway."
        )
    elif taken is None:
        outcome = "It lists no GPU, so workers do not take it. Check the GPU's driver."
    else:
        outcome = (
            f"Workers still take {taken}, which is configured, on PATH or a better install. To "
            "use the new one, give its path in LLAMA_GATEWAY_LLAMA_SERVER or a model's `binary`."
        )
    click.echo(outcome, err=True)
    for notice in build_notices(settings.cache, [spec], settings.llama_server):
        print_line(notice, fg="yellow", err=True)
