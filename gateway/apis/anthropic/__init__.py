"""Anthropic's Messages API. Start with `routes.py`, which joins `decode.py` to `encode.py`."""
