import gc
import os
import sys
import tempfile

import pytest

from backends.hub.fetch import fetch_files
from tests.support import lab
from tests.support.cache import cache

# Many small workers share few cores.
os.environ |= {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
# Gateways must not leave their admin tokens and records in the user's own state folder.
STATE = tempfile.TemporaryDirectory(prefix="llama-gateway-state-")
os.environ["LLAMA_GATEWAY_STATE_DIR"] = STATE.name
# Without cached bytecode, each of the hundreds of child processes compiles our modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def pytest_sessionstart(session):
    """Install outside any test: a compile outlasts its time limit, and some move the cache."""
    if not session.config.option.collectonly:
        lab.llama_server()


def pytest_collection_finish():
    """The garbage collector need not walk the collected tests and their imports ever again."""
    gc.freeze()


@pytest.fixture(scope="session")
def llama_server():
    return lab.llama_server()


@pytest.fixture(scope="session")
def smol_gguf():
    return fetch_files(cache(), {"hf-repo": "HuggingFaceTB/SmolLM2-135M-Instruct"})["model"]


@pytest.fixture(scope="session")
def granite_gguf():
    return fetch_files(cache(), {"hf-repo": "ibm-granite/granite-4.0-350m"})["model"]
