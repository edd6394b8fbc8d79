"""Who may call the gateway, from where, and how much.

It decides from headers and settings, and may import `chat`, `store` and `settings`. Start with
`caller.py`, and then `keys.py`, which finds a request's caller. `origins.py` keeps web pages out,
`local.py` recognises this machine's own clients, and `quota.py` applies a key's limits.
"""
