"""Pure steps that make a request fit one model: its defaults, history, tools and thinking.

Nothing here does I/O or renders a template. It may import `chat`, `families`, `presets` and
`schemas`. Start with `messages.py`, then `history.py`; `wire.py` is where types become dicts.
"""
