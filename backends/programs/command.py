"""The name of this program, for messages that say what to run."""

import os
import shlex
import shutil
import sys


def own_command() -> str:
    """How to call this program from the user's shell, where a virtual environment is not active."""
    script = shutil.which("llama-gateway", path=os.path.dirname(sys.executable))
    on_path = shutil.which("llama-gateway")
    if script is None or (on_path and os.path.samefile(script, on_path)):
        return "llama-gateway"
    return shlex.quote(script)
