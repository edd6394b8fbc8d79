"""JSON Schemas: grammars that hold a model to one, and validation of what it wrote.

It does no I/O, and of the gateway it may import only `chat`. Start with `compile.py`, which makes
a grammar from what `constraints.py` says that a schema demands. `validate.py` checks an answer,
`shape.py` answers the parser's questions, and `simplify.py` cuts a schema down for llama-server.
"""
