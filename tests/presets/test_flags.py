import subprocess

import pytest

from backends.errors import BackendError
from backends.programs.flags import arguments, binary_flags, known_flags


def test_arguments():
    options = {
        "ctx-size": "8",
        "mmap": "false",
        "jinja": "true",
        "mlock": "false",
        "hf-token": "secret",
    }
    assert arguments(options, known_flags()) == ["--ctx-size", "8", "--no-mmap", "--jinja"]


def test_a_flag_that_the_binary_lacks_is_left_out(fork):
    assert arguments({"model": "a", "mlock": "true", "lanes": "2"}, binary_flags(fork)) == [
        *("--model", "a", "--lanes", "2")
    ]


@pytest.mark.parametrize(
    ("program", "said"), [("true", "lists no --model"), ("./gone", "not an executable")]
)
def test_a_program_that_is_no_llama_server(program, said):
    with pytest.raises(BackendError, match=said):
        binary_flags(program)


def test_a_real_binary_agrees_with_the_table_and_takes_our_words(llama_server):
    flags = binary_flags(llama_server)
    assert len(list(flags)) > 150
    assert [
        f.name for f in flags if (known := known_flags().get(f.name)) and known.values != f.values
    ] == []
    options = {
        "kv-offload": "false",
        "mmproj-auto": "false",
        "n-gpu-layers": "0",
        "spec-draft-n-max": "4",
    }
    words = arguments(options, flags)
    assert len(words) == 6
    subprocess.run([llama_server, *words, "--help"], check=True, capture_output=True)
