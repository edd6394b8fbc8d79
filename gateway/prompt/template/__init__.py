"""Renders a chat template, and learns what it accepts by trying it. Start with `render.py`."""
