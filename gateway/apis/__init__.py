"""Each wire format's codec and routes. Start with `openai_chat/routes.py`, the shortest.

A `decode` module makes a typed request of a body, and an `encode` module makes bytes of events.
Neither knows a pool or a worker. A route joins them to `gateway.turn`, through a `Responder`.
"""
