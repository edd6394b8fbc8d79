"""A gateway that `launch` starts, and that runs for as long as any `launch` does.

Each `launch` holds a shared lock on one file. The gateway waits to get that lock alone, and then
stops. So it outlasts the first agent if a second one uses it, and it stops even if `launch` is
killed. This module is also that gateway's program.
"""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import click

from backends.cache import locked
from gateway.cli.client import Client
from gateway.cli.options import as_flags, read_settings
from gateway.cli.terminal import print_line, printable
from gateway.settings import state_folder

HOST = "127.0.0.1"
POLL_SECONDS = 0.05


@contextmanager
def running_gateway(client: Client, flags: dict[str, Any]) -> Iterator[Client]:
    """The gateway that `client` reaches. Failing one at the default address, a new one."""
    with ExitStack() as stack:
        if client.has_explicit_url:
            yield _already_running(client, flags)
            return
        settings = read_settings(flags)
        folder = state_folder() / "launch"
        users = stack.enter_context(_open_private(folder / f"{settings.port}.users"))
        fcntl.flock(users, fcntl.LOCK_SH)  # This waits for a gateway that is stopping.
        with locked(folder / str(settings.port)):
            if client.call_if_running("/health"):
                client = _already_running(client, flags)
            else:
                port = _free_port(settings.port)
                url = settings.model_copy(update={"port": port}).url_at(HOST)
                log = folder / f"{settings.port}.log"
                print_line(f"Starting a gateway at {url}. Its log is {log}.", err=True)
                process = _start([f"--host={HOST}", f"--port={port}", *as_flags(flags)], users, log)
                stack.callback(_leave, process, users)
                _wait_for(process, port, log)
                client = stack.enter_context(closing(Client(url)))
                _show_problems(client)
        yield client


def _already_running(client: Client, flags: dict[str, Any]) -> Client:
    client.call("/health")
    if unused := as_flags(flags):
        print_line(f"Using the gateway at {client.url}, so {unused[0]} has no effect.", err=True)
    return client


def _open_private(path: Path) -> IO[bytes]:
    """An empty file that only its owner can read. The log holds the admin token."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))
    except OSError as error:
        raise click.ClickException(
            f"cannot write {path}: {error.strerror}. "
            "Set LLAMA_GATEWAY_STATE_DIR to a folder that can be written."
        ) from error


def _free_port(usual: int) -> int:
    """The usual port if no other program has it, since the other commands look there."""
    try:
        listener = socket.create_server((HOST, usual))
    except OSError:
        listener = socket.create_server((HOST, 0))
    with listener:
        port: int = listener.getsockname()[1]
    return port


def _start(words: list[str], users: IO[bytes], log: Path) -> subprocess.Popen[bytes]:
    # -P keeps the modules of the user's project, in the current folder, from replacing ours.
    argv = [sys.executable, "-P", "-m", __name__, users.name, *words]
    with _open_private(log) as output:
        # In a session of its own, it gets no Ctrl-C from the terminal.
        return subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )


def _wait_for(process: subprocess.Popen[bytes], port: int, log: Path) -> None:
    """Show what it writes until it listens, which may be the install of llama-server."""
    with log.open(errors="replace") as lines:
        while True:
            has_ended = process.poll() is not None
            written = lines.read()
            with suppress(OSError), socket.create_connection((HOST, port)):
                return
            click.echo(printable(written, prose=True), nl=False, err=True)
            if has_ended:
                raise click.ClickException("the gateway could not start")
            time.sleep(POLL_SECONDS)


def _show_problems(client: Client) -> None:
    """Such as a slow build, which `serve` would have shown. Only an admin may read them."""
    with suppress(click.ClickException):
        for problem in client.call("/admin/workers")["problems"]:
            click.echo(printable(problem, prose=True), err=True)


def _leave(process: subprocess.Popen[bytes], users: IO[bytes]) -> None:
    try:
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print_line("The gateway keeps running until the other agents have ended.", err=True)
        return
    process.terminate()
    process.wait()


def _stop_when_unused(users: str) -> None:
    # The lock is held until this process ends, so no `launch` takes up a gateway that is stopping.
    fcntl.flock(os.open(users, os.O_RDONLY), fcntl.LOCK_EX)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    from gateway.cli.main import main

    threading.Thread(target=_stop_when_unused, args=(sys.argv[1],), daemon=True).start()
    main(["serve", *sys.argv[2:]], prog_name="llama-gateway")
