import contextlib
import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from backends.programs.flags import known_flags
from gateway.presets.keys import KEYS
from gateway.presets.model import PresetError

quick = settings(
    derandomize=True, max_examples=80, deadline=None, suppress_health_check=list(HealthCheck)
)
words = st.text("ab01 ;#\"'\\{}[]=:,.-~é\n\0", max_size=10)
keys = st.sampled_from(
    sorted({*KEYS, *(flag.name for flag in known_flags())} - {"binary", "models-dir"})
)
data = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | words,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xyz"), inner, max_size=2)
    ),
    max_leaves=4,
)


@quick
@given(
    st.lists(words | st.builds("{} = {}".format, keys, words), max_size=8),
    st.sampled_from(["ini", "yaml"]),
)
def test_any_text_loads_or_is_refused_with_a_message(load, lines, ending):
    with contextlib.suppress(PresetError):
        load("\n".join(lines), ending)


@quick
@given(st.dictionaries(keys, data, max_size=8))
def test_no_value_in_one_model_harms_another(load, section):
    catalog = load(json.dumps({"a": section, "b": {"model": "b.gguf"}}), "yaml")
    assert catalog.presets["b"].disabled is None
    assert all(problem.line for problem in catalog.problems)


@quick
@given(st.dictionaries(st.sampled_from("xyz"), data))
def test_kwargs_survive_both_formats(load, kwargs):
    ini = load(f"[a]\nm = a.gguf\nchat-template-kwargs = {json.dumps(kwargs)} ; note")
    yaml = load(f"a:\n  m: a.gguf\n  chat-template-kwargs: {json.dumps(kwargs)}", "yaml")
    assert ini.presets["a"].profile.template_kwargs == kwargs
    assert ini == yaml
