"""The file through which a gateway with no keys gives its admin token to its owner's commands.

There is one file for each listening address, so that several gateways can run at once, and so
that a command gives a token only to the gateway that made it.
"""

import ipaddress
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

FOLDER = "admin-tokens"


class TokenFile:
    def __init__(self, state: Path, address: str, port: int) -> None:
        self.path = state / FOLDER / listener_name(address, port)

    def write(self, token: str) -> None:
        """Raises OSError."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A new file, because one that is already there may be readable by others.
        self.path.unlink(missing_ok=True)
        with open(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(f"{token}\n")

    def read(self) -> str | None:
        try:
            return self.path.read_text().strip()
        except OSError:
            return None

    def remove(self, token: str | None) -> None:
        """Only if it holds `token`. While we drained, a new gateway may have written its own."""
        if self.read() == token:
            with suppress(OSError):
                self.path.unlink()


def listener_name(address: str, port: int) -> str:
    """Tells a gateway's files in the state folder from those of the user's other gateways."""
    return f"{_machine()}_{address}_{port}"


def has_tokens_for(state: Path, port: int) -> bool:
    try:
        return any(name.endswith(f"_{port}") for name in os.listdir(state / FOLDER))
    except OSError:
        return False


def find_token(state: Path, server: str, port: int, client: str) -> str | None:
    """The token for a connection from the address `client` to `server`, if it is this user's."""
    address = ipaddress.ip_address(server)
    listeners = [server]
    if address.is_loopback or server == client:  # The server is on this machine.
        listeners += ["0.0.0.0", "::"] if address.version == 4 else ["::"]
    return next(filter(None, (TokenFile(state, each, port).read() for each in listeners)), None)


def _machine() -> str:
    """Tells apart machines that share a home folder. A Mac's name changes with its network."""
    return "mac" if sys.platform == "darwin" else socket.gethostname()
