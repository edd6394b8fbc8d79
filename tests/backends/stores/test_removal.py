"""A file that a process uses is not deleted."""

import subprocess
import sys

import pytest

from backends.errors import BackendError
from backends.stores.removal import Removal

OPENS = "file = open(input())"
MAPS = (
    "import ctypes, os; fd = os.open(input(), os.O_RDONLY); "
    "ctypes.CDLL(None).mmap(None, ctypes.c_size_t(4), 1, 1, fd, ctypes.c_long(0)); os.close(fd)"
)


@pytest.mark.parametrize("holds", [OPENS, MAPS], ids=["open", "mapped"])
def test_a_model_is_in_use_though_no_command_line_names_it(tmp_path, holds):
    blob, link = tmp_path / "blob", tmp_path / "m.gguf"
    blob.write_bytes(b"GGUF")
    link.symlink_to(blob)
    removal = Removal([link, blob], None)
    argv = [sys.executable, "-Suc", f"{holds}; print(); import sys; sys.stdin.read()"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as server:
        server.stdin.write(f"{link}\n".encode())
        server.stdout.readline()
        with pytest.raises(BackendError, match=f"by process {server.pid}"):
            removal.carry_out()
    removal.carry_out()
    assert not blob.exists()


@pytest.mark.parametrize(("other", "stays"), [("refs/main", False), ("my-notes.txt", True)])
def test_a_repository_goes_with_its_last_model_unless_the_user_has_a_file_there(
    tmp_path, other, stays
):
    repository = tmp_path / "models--u--r"
    model = repository / "snapshots/c/m.gguf"
    for path in (model, repository / other):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    Removal([model], repository).carry_out()
    assert (model.exists(), (repository / other).exists()) == (False, stays)
