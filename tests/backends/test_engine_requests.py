"""The Python engine's request bodies, which need no llama-cpp-python."""

import json

import pytest

from backends.engine.errors import Refusal
from backends.engine.requests import Completion, decode


def read(**fields):
    return decode(json.dumps({"prompt": "a"} | fields).encode(), Completion)


@pytest.mark.parametrize(
    ("name", "asking", "idle"),
    [("lora", [{"id": 0, "scale": 1}], []), ("n_indent", 4, 0), ("adaptive_target", 0.5, -1)],
)
def test_a_field_that_it_cannot_obey_is_refused(name, asking, idle):
    with pytest.raises(Refusal, match=name):
        read(**{name: asking})
    assert read(**{name: idle}).prompt == "a"
