"""HTTP as every API shares it: the server, who is asking, limits on bodies, streams and errors.

A request passes `middleware.py`, then `guard.py`, and then its route, which reads and answers it
through the `Responder` in `responder.py`. Start there. `server.py` runs uvicorn, and
`peer_proxy.py` passes a request to another gateway.

It may import `cluster` and the layers below that. It knows no API beyond the shape of its errors,
and starts no turn.
"""
