"""Whether a client is on the gateway's own machine, which makes it an admin if no keys are set."""

from collections.abc import Mapping

from gateway.access.origins import host_name, is_loopback
from gateway.settings import Settings

PROXY_HEADERS = frozenset(
    {"forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"}
)


def published_on_loopback(settings: Settings) -> bool:
    # Compose writes an IPv6 address in brackets.
    return is_loopback(settings.published_host.strip("[]"))


def is_local(address: str, headers: Mapping[str, str], settings: Settings) -> bool:
    if not PROXY_HEADERS.isdisjoint(headers):
        return False
    if is_loopback(address):
        return True
    # The host's clients come from the container's bridge. A rebound page, or one that came by
    # another route, asks for some other name.
    asked_for = host_name(headers.get("host", "").lower())
    return published_on_loopback(settings) and is_loopback(asked_for)
