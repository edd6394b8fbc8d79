from importlib.util import find_spec

import pytest


def pytest_itemcollected(item):
    if not find_spec("llama_cpp"):
        item.add_marker(pytest.mark.skip("needs llama-cpp-python, which `make test-all` installs"))
