"""Turns a llama-swap configuration into presets."""
