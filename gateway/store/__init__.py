"""State that several gateways can share: counters, holds and values, in memory or in Redis.

It imports nothing else of the gateway. Start with `SharedState` in `state.py`. `redis_state.py`
keeps the same state in Redis, over the connection in `redis_link.py`. `memory_values.py` and
`redis_values.py` keep the stored values within their limit.
"""
