"""A key's limits on requests, tokens and concurrency."""

import math

from gateway.access.caller import Caller
from gateway.chat.errors import GatewayError
from gateway.store.state import SharedState

MINUTE = 60


async def admit(state: SharedState, caller: Caller, request_id: str) -> None:
    """Count a request against its key's limits, or raise a 429. Call `release` when it ends."""
    if caller.tokens_per_minute:
        # Tokens are charged when a request ends, so adding 0 only reads the counter.
        used, left = await state.add(f"tokens:{caller.id}", 0, MINUTE)
        if used >= caller.tokens_per_minute:
            raise _rate_limited(f"{caller.tokens_per_minute} tokens a minute", left)
    if caller.requests_per_minute:
        used, left = await state.add(f"requests:{caller.id}", 1, MINUTE)
        if used > caller.requests_per_minute:
            raise _rate_limited(f"{caller.requests_per_minute} requests a minute", left)
    if caller.concurrency and not await state.acquire(
        f"running:{caller.id}", caller.concurrency, request_id
    ):
        raise _rate_limited(f"{caller.concurrency} requests at once", 1)


async def release(state: SharedState, caller: Caller, request_id: str, tokens: int) -> None:
    if caller.concurrency:
        await state.release(f"running:{caller.id}", request_id)
    if caller.tokens_per_minute and tokens:
        await state.add(f"tokens:{caller.id}", tokens, MINUTE)


def _rate_limited(limit: str, seconds: float) -> GatewayError:
    wait = max(math.ceil(seconds), 1)
    message = f"This key is limited to {limit}. Try again in {wait} s."
    return GatewayError(
        429, message, code="rate_limit_exceeded", headers={"retry-after": str(wait)}
    )
