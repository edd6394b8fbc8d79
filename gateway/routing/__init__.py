"""Gives each request a loaded worker, and decides which workers run.

A deployment is one worker's replicas and the queue for them. `policy.py` decides without I/O what
to start and stop, `lifecycle.py` does it, and `states.py` lists the moves that a replica may make.
The package may import `backends`, `gateway.chat` and the settings. Start at `Pool.lease`.
"""
