"""State that several gateways can share: counters, holds and values, in memory or in Redis.

Counters are for rate limits, holds for a key's running requests, and values for stored responses
and the node that served a conversation. It imports nothing else of the gateway.

Start with `SharedState` in `state.py`. `redis_state.py` keeps the same state in Redis, over the
connection in `redis_link.py`. `memory_values.py` and `redis_values.py` keep the values within
their limit. `edits.py` watches the preset and keys files.
"""
