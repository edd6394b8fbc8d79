"""The prompt cache: keeps each conversation's state, so that no prompt is processed twice.

The gateway names a slot in every request, so a slot's content changes only when we change it.
Start with `cache`, which owns the table of slots. `policy` chooses a slot and the moves to make,
without I/O. `slots` makes the requests, and `store` moves states to `memory` or `disk` and back.

Whatever goes wrong here is only a cache miss: the worker is always sent the whole prompt, and
compares its tokens with those that the slot holds.
"""
