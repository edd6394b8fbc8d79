"""Keeps a web page from driving the gateway, from another origin or by DNS rebinding."""

import ipaddress
import socket
from collections.abc import Mapping
from fnmatch import fnmatchcase

from gateway.chat.errors import GatewayError
from gateway.settings import Settings

# No attacker can register these names, so they cannot be used for DNS rebinding.
PRIVATE_NAMES = ("localhost", "*.localhost", "*.internal", "*.local", "*.svc", "*.home.arpa")
CONSOLE_HEADER = "x-llama-gateway-console"
"""A page of another origin can send this only after a preflight, which we refuse."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


def host_name(host: str) -> str:
    """A Host header without its port and brackets."""
    if host.startswith("["):
        return host[1:].partition("]")[0]
    return host.partition(":")[0].removesuffix(".")


def _origin_host(headers: Mapping[str, str]) -> str:
    return headers.get("origin", "").lower().partition("://")[2]


def _is_other_origin(headers: Mapping[str, str]) -> bool:
    return bool(headers.get("origin")) and _origin_host(headers) != headers.get("host", "").lower()


class Origins:
    """Owns the host names that we answer to, and the origins whose pages may call."""

    def __init__(self, settings: Settings, has_keys: bool) -> None:
        self._public = not is_loopback(settings.host)
        self._names = [
            name.lower() for name in (*PRIVATE_NAMES, socket.gethostname(), *settings.allowed_hosts)
        ]
        if self._public and has_keys:
            # We cannot know a public server's names, and a hostile page would have no key.
            self._names.append("*")
        self._origins = {origin.lower().rstrip("/") for origin in settings.cors_origins}

    def check(self, headers: Mapping[str, str], path: str) -> dict[str, str]:
        """Raises a 403, or returns the CORS headers that the response needs."""
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        if host and not self._knows_host(host):
            raise GatewayError(
                403, "This Host is not allowed. Add it to --allowed-hosts.", code="host_not_allowed"
            )
        if origin and self._origins & {origin, "*"}:
            exposed = "x-request-id, request-id, retry-after"
            return {
                "access-control-allow-origin": headers["origin"],
                "access-control-expose-headers": exposed,
                "vary": "origin",
            }
        # An image or a form on another site sends no Origin with a GET.
        # Only a link to the console may come that way.
        embedded = headers.get("sec-fetch-site") in ("cross-site", "same-site") and path != "/"
        # A browser fetches the console's scripts with an Origin, and they hold no secret.
        is_script = path.startswith("/console/") and path.endswith(".js")
        foreign = _is_other_origin(headers) and not (is_script or self._is_own_page(headers))
        if embedded or foreign:
            raise GatewayError(
                403,
                "Pages of this origin may not call. Add it to --cors-origins.",
                code="origin_not_allowed",
            )
        return {}

    def _is_own_page(self, headers: Mapping[str, str]) -> bool:
        """Behind a proxy that rewrites Host, our own page has another origin."""
        if headers.get("sec-fetch-site") == "same-origin":
            return True
        # Browsers omit that header over plain HTTP, so the console sends one of its own.
        page = _origin_host(headers)
        return CONSOLE_HEADER in headers and bool(page) and self._knows_host(page)

    def _knows_host(self, host: str) -> bool:
        name = host_name(host)
        try:
            ipaddress.ip_address(name)
        except ValueError:
            if self._public and "." not in name:
                return True
            return any(fnmatchcase(name, known) for known in self._names)
        return True
