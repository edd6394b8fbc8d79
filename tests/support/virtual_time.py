"""An event loop whose clock jumps to the next timer, so that an hour of waiting takes no time."""

import asyncio
import functools
import selectors
import sys

import pytest

LONGEST_TEST_SECONDS = 3 * 3600
TICK = 1e-7
"""Each reading of the clock is this much later than the last, so that events have an order."""


class Clock(selectors.DefaultSelector):
    """The loop asks its selector to sleep until the next timer. This one moves the time instead."""

    now = 1000.0

    def monotonic(self):
        self.now += TICK
        return self.now

    def select(self, timeout=None):
        self.now += timeout or 0
        return super().select(0)


def now():
    return asyncio.get_running_loop().time()


def in_virtual_time(test):
    """Run an async test on such a loop, with `gateway.routing` on the same clock.

    The test must use no thread and no socket. An error that the loop would only log fails it.
    """

    async def limited(arguments):
        async with asyncio.timeout(LONGEST_TEST_SECONDS):
            await test(**arguments)

    @functools.wraps(test)
    def run(**arguments):
        clock, errors = Clock(), []
        loop = asyncio.SelectorEventLoop(clock)
        loop.time = clock.monotonic
        loop.set_exception_handler(lambda _, context: errors.append(context))
        with (
            pytest.MonkeyPatch.context() as patch,
            asyncio.Runner(loop_factory=lambda: loop) as runner,
        ):
            for name, module in list(sys.modules.items()):
                if name.startswith("gateway.routing.") and hasattr(module, "time"):
                    patch.setattr(module, "time", clock)
            runner.run(limited(arguments))
        assert not errors

    return run
