"""Which gateway serves a request, when several share a Redis. Start with `cluster`.

It chooses a node and vouches for the caller. `gateway.web` does the forwarding.
"""
