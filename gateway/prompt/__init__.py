"""Makes a prompt of a request and a model: its text, message offsets and grammar.

It does no I/O, and runs in the sandbox. Start with `make.py`. `history` repairs and masks the
messages, `template` renders them, and `grammar` holds the reply to its tools and schemas.
"""
