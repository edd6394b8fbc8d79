"""Turns a llama-swap configuration into presets, and notes what has no place in them.

It may import the rest of `gateway.presets`, and `backends`. Start at `convert.py`.
"""
