"""Reads a model's reply while it streams, and turns it into events.

It does no I/O, and may import `chat`, `families` and `schemas`. Start with `parser.py`, which
follows the turn. `blocks.py` decides what counts as a call, `calls.py` reads one, and `writer.py`
sends the text. They all read through `scanner.py`, which explains why they are generators.
"""
