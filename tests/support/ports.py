"""Ports that stay a test's own, however late it listens on them, and also if it never does."""

import socket

# The kernel gives ports from 32768 up to outgoing connections and to whoever binds port 0, so it
# could give away one that a test has only picked. It never gives away these.
UNASSIGNED = range(20_000, 32_000)
BLOCK_SIZE = 100


def _binds(endpoint, address):
    try:
        endpoint.bind(address)
    except OSError:
        return False
    return True


def _is_unused(port):
    with socket.socket() as probe:
        return _binds(probe, ("", port))


def _own_ports():
    """A process claims a block by holding its first number as a UDP port, until it ends."""
    claims = []
    for first in UNASSIGNED[::BLOCK_SIZE]:
        claim = socket.socket(type=socket.SOCK_DGRAM)
        if _binds(claim, ("127.0.0.1", first)):
            claims.append(claim)
            yield from filter(_is_unused, range(first, first + BLOCK_SIZE))
        else:
            claim.close()
    raise RuntimeError(f"no port is left in {UNASSIGNED}")


_ports = _own_ports()


def free_port():
    """A port that nothing listens on, and that no other call in any running test process gets."""
    return next(_ports)
