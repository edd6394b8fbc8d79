"""Who may call the gateway, from where, and how much.

It decides from headers and settings, and may import `chat`, `store` and `settings`. Start with
`caller.py`, and then `keys.py`, which finds a request's caller. `origins.py` keeps web pages out,
`token_file.py` hands the admin token to the owner's commands, `redaction.py` keeps paths and logs
from other callers, and `quota.py` applies a key's limits.
"""
