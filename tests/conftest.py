import os

import pytest

from backends.hub import fetch_files
from tests.support import lab

# Many small workers share few cores.
os.environ |= {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="session")
def llama_server():
    return lab.llama_server()


@pytest.fixture(scope="session")
def smol_gguf():
    return fetch_files({"hf-repo": "HuggingFaceTB/SmolLM2-135M-Instruct"})["model"]
