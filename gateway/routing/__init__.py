"""Gives each request a loaded worker, and decides which workers run.

A deployment is one worker's replicas and the queue for them. `policy.py` decides without I/O what
to start and stop, and `lifecycle.py` does it with the workers that `factory.py` makes.
`admission.py` decides which request is next, and `states.py` lists a replica's legal moves.
The package may import `backends`, `gateway.chat` and the settings. Start at `Pool.lease`.
"""
