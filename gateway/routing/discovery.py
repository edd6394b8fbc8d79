"""Finds the replicas behind a `dns+http://name:port` address."""

import asyncio
import socket
from urllib.parse import urlsplit

DNS_PREFIX = "dns+"
RESOLVE_SECONDS = 2
LOOKUP_TIMEOUT_SECONDS = 5
NO_ADDRESS = (socket.EAI_NONAME, socket.EAI_NODATA)


async def resolve(source: str) -> list[str] | None:
    """A URL for each address of the name.

    None means that DNS has failed, which says nothing about the servers.
    """
    parts = urlsplit(source.removeprefix(DNS_PREFIX))
    port = parts.port or 80
    try:
        async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS):
            found = await asyncio.to_thread(
                socket.getaddrinfo, parts.hostname, port, type=socket.SOCK_STREAM
            )
    except socket.gaierror as error:
        return [] if error.errno in NO_ADDRESS else None
    except (OSError, UnicodeError):
        return None
    # A pod with an address of each family is one server, whose slots must not count twice.
    ipv4 = {str(address[0]) for family, *_, address in found if family == socket.AF_INET}
    hosts = ipv4 or {f"[{address[0]}]" for *_, address in found}
    return [f"{parts.scheme}://{host}:{port}{parts.path}" for host in sorted(hosts)]
