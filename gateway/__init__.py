"""The gateway: from an HTTP request to a worker and back. See ARCHITECTURE.md.

These modules are internal. `turn/path.py` is the place to start reading.
"""
