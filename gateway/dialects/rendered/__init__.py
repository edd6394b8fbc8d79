"""The dialect in which the worker only completes text, and the gateway parses it.

Start with `generation.py`. The parser is in `parse`.
"""
