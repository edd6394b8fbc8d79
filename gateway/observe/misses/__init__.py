"""Explains why a prompt was processed again.

Each turn leaves a `Visit`, which has checksums of its request and no text. `judge.py` compares a
turn with the earlier visits and names the cause.
"""
