"""HTTP as every API shares it: who is asking, the body's limits, streams, errors and peers.

`middleware` and `guard` see a request first. A route then answers through a `Responder`.
This package knows no wire format beyond the shape of each API's errors, and starts no turn.
"""
