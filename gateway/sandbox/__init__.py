"""Runs work whose cost a client controls in child processes, with limits on time and memory.

Of the gateway it may import only `chat`. Start with `Sandbox.run` in `parent.py`; `child.py` is the
program at the other end of the pipe.
"""
