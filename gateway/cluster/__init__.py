"""Which gateway serves a request, when several share a Redis.

Start with `Cluster.route` in `cluster.py`. `membership.py` and `registry.py` keep the list of
nodes, and `peer_auth.py` signs what they send each other. It may import `models` and the layers
below that. The request itself is passed on by `gateway.web`.
"""
