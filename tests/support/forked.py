"""Starts `llama-gateway serve` by forking a process that has already imported it.

The imports take over a second of CPU, and the tests start about a hundred gateways. A forked one
is still a process of its own, with its own session, environment, signals and exit status.
"""

import contextlib
import multiprocessing
import os
import subprocess

from gateway.cli.main import main

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "gateway.cli.serve", "uvloop"])


def _run(words, log, env):
    os.setsid()
    with open(log, "a") as out:
        os.dup2(out.fileno(), 1)
        os.dup2(out.fileno(), 2)
    os.environ.clear()
    os.environ.update(env)
    main(words, prog_name="llama-gateway")


class ForkedCommand:
    """The parts of `subprocess.Popen` that the tests use."""

    def __init__(self, argv, log, env):
        self._process = _context.Process(target=_run, args=(argv[1:], log, env), daemon=True)
        self._process.start()
        self.args, self.pid = argv, self._process.pid
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)
