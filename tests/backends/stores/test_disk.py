"""What `disk` counts, what `disk free` deletes, and what it leaves."""

import json
import os
import subprocess

import pytest
from click.testing import CliRunner

from backends.cache import Cache, locked
from backends.programs.failures import known_failures
from backends.usage import freeing
from backends.usage.items import Kind
from gateway.cli.main import main
from tests.backends.stores.test_removal import download
from tests.support.installs import installed
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

STATE = f"slots/{'0' * 32}.{'1' * 16}.state"
ARCHIVE = "downloads/llama-b5-bin-ubuntu-vulkan-x64.tar.gz"
OLD, NEW = (f"models/u--r-{digit * 12}-Q8_0.gguf" for digit in "01")


@pytest.fixture
def ours(user, monkeypatch):
    for name, value in user.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("LLAMA_GATEWAY_STATE_DIR", str(user.home / "state"))
    return user.home / "ours"


@pytest.fixture
def hub(user):
    return user.home / ".cache/huggingface/hub"


def write(path, size=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    return path


def disk(*words, typed=None):
    return CliRunner().invoke(main, ["disk", *words], input=typed, catch_exceptions=False)


def report():
    shown = json.loads(disk("--json").stdout)
    return {item["name"]: item for item in shown["items"]}, shown


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def test_looking_creates_nothing(ours):
    assert report()[1]["total"] == 0 and not ours.exists()
    assert "There are no prompts" in disk("free", "prompts").stdout


def test_hard_links_and_shared_blobs_count_once(ours, hub):
    download(hub, "a", size=1000, shared=True)
    download(hub, "b", size=1000, shared=True)
    installed(ours, "cpu-9")
    write(ours / "llama.cpp/cpu-9/bin/llama-server", 100)
    library = write(ours / "conda/packages/mkl/lib.so", 5000)
    os.link(library, ours / "llama.cpp/cpu-9/lib.so")
    write(ours / "conda/repodata/index", 30)
    write(ours / STATE, 700)
    write(ours / "memory/load.json", 4)
    items, shown = report()
    assert shown["kinds"] == {
        "models": 1000,
        "builds": 5100,
        "prompts": 700,
        "leftovers": 30,
        "other": 4,
    }
    assert shown["total"] == 6834
    assert (items["u/b:Q8_0"]["shared"], items["conda-packages"]["shared"]) == (1000, 5000)
    assert "and 1000 B counted above" in disk().stdout
    assert freeing.free(Cache(ours), Kind.LEFTOVERS, ["conda-packages"]) == 30
    assert freeing.free(Cache(ours), Kind.BUILDS, ["cpu-9"]) == 5100


def test_each_kind_goes_alone_and_the_users_files_stay(ours):
    theirs = {"slots/notes.txt", "downloads/mine.tar.gz", "models/my.partial", "llama.cpp/dev/a"}
    by_words = {
        ("prompts",): {STATE},
        ("leftovers",): {
            "downloads/llama_cpp_python-1.tar.gz",
            "downloads/conda-cpu-9/a.conda",
            "conda/packages/a/b",
            "conda/packages.deleting/a/c",
            "llama.cpp/cpu-7.deleting/.finished",
            "llama.cpp/cpu-source-7-ab/work/source/a.c",
            NEW.replace(".gguf", ".partial"),
        },
        ("builds", "cpu-8"): {"llama.cpp/cpu-8/.finished", "llama.cpp/cpu-8/bin/llama-server"},
        ("models", "u/r:Q8_0"): {NEW},
    }
    installed(ours, "cpu-9")
    for name in theirs.union(*by_words.values()):
        write(ours / name)
    for words, gone in by_words.items():
        before = files(ours)
        assert disk("free", *words, typed="n\n").exit_code == 1 and files(ours) == before
        assert disk("free", *words, typed="y\n").exit_code == 0
        assert files(ours) == before - gone


@pytest.mark.parametrize(
    "words", [["builds"], ["models"], ["builds", "cpu-9", "../models"], ["other"]], ids=" ".join
)
def test_nothing_goes_without_its_right_name(ours, words):
    installed(ours, "cpu-9")
    write(ours / NEW)
    before = files(ours)
    assert disk("free", *words, "-y").exit_code and files(ours) == before


def test_another_programs_model_and_a_linked_build_stay(ours, user):
    model = write(user.home / ".cache/llama.cpp/theirs.gguf", 50)
    installed(user.home, "cpu-9")
    (ours / "llama.cpp").mkdir(parents=True)
    (ours / "llama.cpp/cpu-9").symlink_to(user.home / "llama.cpp/cpu-9")
    assert report()[0]["theirs"]["size"] == 50
    assert "in the llama.cpp store" in disk("free", "models", "theirs", "-y").stderr
    assert "a link of your own" in disk("free", "builds", "cpu-9", "-y").stderr
    assert model.exists() and (ours / "llama.cpp/cpu-9/.finished").exists()


def test_an_earlier_conversion_and_its_weights_are_shown(ours, hub):
    os.utime(write(ours / OLD, 10), (0, 0))
    write(ours / NEW, 20)
    weights = download(hub, "r", "model.safetensors", size=300)
    name, (items, _) = OLD.removeprefix("models/"), report()
    assert [items[each]["size"] for each in (name, "u/r:Q8_0", "weights of u/r")] == [10, 20, 300]
    assert disk("free", "models", name, "-y").exit_code == 0
    assert files(ours) == {NEW} and weights.exists()


def test_a_shared_projector_goes_with_the_last_model(ours, hub):
    for size, name in enumerate(["m-Q8_0.gguf", "m-Q4_0.gguf", "mmproj-F16.gguf"], 1):
        download(hub, "r", name, size)
    assert report()[1]["kinds"]["models"] == 6
    assert disk("free", "models", "u/r:Q8_0", "u/r:Q4_0", "-y").exit_code == 0
    assert not (hub / "models--u--r").exists()


def test_a_build_that_a_process_runs_stays(ours):
    program = installed(ours, "cpu-9")
    installed(ours, "cpu-92")
    with open(program, "w") as script:
        script.write("#!/bin/sh\necho\nread line\n")
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        done = disk("free", "builds", "cpu-9", "cpu-92", "-y")
    assert done.exit_code == 1 and f"process {worker.pid} is using it" in done.stderr
    assert os.listdir(ours / "llama.cpp") == ["cpu-9"]


@pytest.mark.parametrize("target", ["llama.cpp/vulkan-release-5", "downloads/source", NEW])
def test_leftovers_stay_during_an_install_or_a_conversion(ours, target):
    archive = write(ours / ARCHIVE)
    with locked(ours / target):
        assert "wait for it to end" in disk("free", "leftovers", "-y").stderr
    assert archive.exists()
    assert disk("free", "leftovers", "-y").exit_code == 0 and not archive.exists()
    assert [failure.backend for failure in known_failures(Cache(ours))] == ["vulkan"]


def test_an_install_that_finished_meanwhile_is_no_leftover(ours):
    program = installed(ours, "cpu-9")
    assert freeing.free(Cache(ours), Kind.LEFTOVERS, ["cpu-9"]) == 0 and os.path.exists(program)


def test_an_idle_gateway_expires_old_prompts_and_keeps_the_rest(ours, user):
    installed(ours, "cpu-9")
    recent, old = write(ours / STATE), write(ours / STATE.replace("1", "2"))
    os.utime(old, (0, 0))
    (user.home / "none").mkdir()
    with user.serve("--models-dir", user.home / "none", "--slot-cache-mib", 0) as gateway:
        wait_until(lambda: not old.exists())
        for words in (["prompts"], ["builds", "cpu-9"]):
            assert "a gateway is running" in disk("free", *words, "-y").stderr
        assert recent.exists()
        gateway.process.kill()
    wait_until(lambda: disk("free", "prompts", "-y").exit_code == 0)
    assert not recent.exists()
