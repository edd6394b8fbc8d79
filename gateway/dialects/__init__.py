"""Says what to send to a worker for a prompt, and reads its answer as events. It does no I/O.

`generation.py` has the interface. `rendered` is for known model families, `forwarded` leaves
rendering and parsing to the worker, and `plain.py` completes a bare prompt.
"""
