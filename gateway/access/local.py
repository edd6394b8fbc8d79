"""Whether a client is on the gateway's own machine, which makes it an admin if no keys are set."""

import logging
from collections.abc import Mapping

from gateway.access.origins import CONSOLE_HEADER, host_name, is_loopback, is_other_origin
from gateway.settings import Settings

logger = logging.getLogger(__name__)
PROXY_HEADERS = frozenset(
    {"forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"}
)


def published_on_loopback(settings: Settings) -> bool:
    # Compose writes an IPv6 address in brackets.
    return is_loopback(settings.published_host.strip("[]"))


class LocalClients:
    """Owns the one warning that a proxy stands before a gateway with no keys."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._has_warned = False

    def includes(self, address: str, headers: Mapping[str, str], http_version: str) -> bool:
        host = headers.get("host", "").lower()
        if _shows_a_proxy(headers, http_version):
            self._warn()
            return False
        if not is_loopback(address):
            # The host's clients come from the container's bridge. A rebound page, or one that
            # came by another route, asks for some other name.
            return published_on_loopback(self._settings) and is_loopback(host_name(host))
        if not self._is_own_address(host):
            self._warn()
            return False
        return True

    def _is_own_address(self, host: str) -> bool:
        """A proxy that passes Host on shows its own name and port in it."""
        name = host_name(host)
        is_this_machine = is_loopback(name) or name.endswith(".localhost")
        return is_this_machine or host.endswith(f":{self._settings.port}")

    def _warn(self) -> None:
        if not self._has_warned:
            logger.warning(
                "a request came through a proxy and no key is set, so its clients may use the "
                "models and are not admins. Set LLAMA_GATEWAY_API_KEY and LLAMA_GATEWAY_ADMIN_KEY."
            )
        self._has_warned = True


def _shows_a_proxy(headers: Mapping[str, str], http_version: str) -> bool:
    is_own_page = headers.get("sec-fetch-site") == "same-origin" or CONSOLE_HEADER in headers
    host_was_rewritten = is_own_page and is_other_origin(headers)
    # A bare `proxy_pass` adds no header, but speaks HTTP/1.0, which clients have given up.
    return not PROXY_HEADERS.isdisjoint(headers) or host_was_rewritten or http_version == "1.0"
