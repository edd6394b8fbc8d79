"""The child side of the sandbox: it runs one pickled call after another until its input closes."""

import contextlib
import pickle
import resource
import signal
import struct
import sys
import traceback

from gateway.chat.errors import GatewayError

MAX_SECONDS = 10
MAX_MEMORY = 2 << 30
SIZE = struct.Struct("<Q")


def main() -> None:
    with contextlib.suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    jobs, results = sys.stdin.buffer, sys.stdout.buffer
    while header := jobs.read(SIZE.size):
        job = jobs.read(SIZE.unpack(header)[0])
        # SIGALRM kills this process, even inside C code and even if the gateway has gone.
        signal.alarm(MAX_SECONDS)
        try:
            function, args = pickle.loads(job)
            result = pickle.dumps(function(*args))
        except GatewayError as error:
            result = pickle.dumps(error)
        except Exception as error:
            traceback.print_exc()
            result = pickle.dumps(
                GatewayError(500, f"Could not prepare the request: {type(error).__name__}.")
            )
        signal.alarm(0)
        results.write(SIZE.pack(len(result)) + result)
        results.flush()


if __name__ == "__main__":
    main()
