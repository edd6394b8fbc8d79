"""Each wire format's codec and routes. Start with `openai_chat/routes.py`, the shortest.

A `decode` module makes a typed request of a body, and an `encode` module makes bytes of events.
Neither may import a pool, a worker or `turn`. A route joins them to `gateway.turn` through a
`Responder`, and may import any layer but `app`, `cli` and `core`.
"""
