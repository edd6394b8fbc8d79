"""Model families as data: how each one writes thoughts and calls.

It imports nothing else of the gateway. Start with `syntax.py`, which defines the terms. `table.py`
has one row for each family, and that row drives detection, the parser and the grammar.
"""
