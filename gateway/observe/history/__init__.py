"""Keeps requests' records on disk, so that they outlast the gateway.

`redaction.py` decides what may reach the disk, `database.py` is the SQLite file, and `keeper.py`
writes to it in the background. Start at `keeper.py`.
"""
