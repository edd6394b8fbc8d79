import os
import tempfile

import pytest

from backends.hub.fetch import fetch_files
from tests.support import lab
from tests.support.cache import cache
from tests.support.live import is_live

# Many small workers share few cores.
os.environ |= {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
# Gateways must not leave their admin tokens in the user's own state folder.
STATE = tempfile.TemporaryDirectory(prefix="llama-gateway-state-")
os.environ["LLAMA_GATEWAY_STATE_DIR"] = STATE.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in filter(is_live, items):
        item.add_marker("live")


def pytest_collection_finish(session):
    """Install outside any test: a compile outlasts its time limit, and some move the cache."""
    live = any(item.get_closest_marker("live") for item in session.items)
    if live and not session.config.option.collectonly:
        lab.llama_server()


@pytest.fixture(scope="session")
def llama_server():
    return lab.llama_server()


@pytest.fixture(scope="session")
def smol_gguf():
    return fetch_files(cache(), {"hf-repo": "HuggingFaceTB/SmolLM2-135M-Instruct"})["model"]
