"""Models that come and go while a gateway runs."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ollama
import pytest

from tests.support.hub import local_hub
from tests.support.servers import scripted, wait_until
from tests.support.streams import text_of

pytestmark = pytest.mark.slow


@pytest.fixture
def hub(user):
    model = scripted(user.home, "m", "From the hub.", "Qwen-Qwen2.5-7B-Instruct").read_bytes()
    with local_hub({"m-Q4_K_M.gguf": model, "m-Q8_0.gguf": model + bytes(12 << 20)}) as server:
        user.env["HF_ENDPOINT"] = server.url
        yield server


@pytest.mark.parametrize("flags", [["--discover"], []])
def test_pull_ls_chat_and_rm_in_a_row(user, hub, flags):
    (user.home / "m.ini").write_text(f"[mine]\nmodel = {user.home / 'm.gguf'}\n")
    with user.serve(user.home / "m.ini", *flags):
        assert "chat org/m" in user.run("pull", "org/m").stderr
        assert "org/m" in user.run("ls").stdout
        assert user.run("chat", "org/m", "Hi").stdout == "From the hub.\n"
        assert "unload it first" in user.run("rm", "-y", "org/m").stderr
        user.run("unload", "org/m")
        assert "Delete org/m:Q4_K_M (" in user.run("rm", "org/m", typed="n\n").stdout
        assert list(user.home.rglob("m-Q4_K_M.gguf"))
        assert user.run("rm", "org/m", typed="y\n").returncode == 0
        assert not list(user.home.glob(".cache/huggingface/hub/models--*"))
        assert "org/m" not in user.run("ls").stdout


def test_pull_and_rm_take_the_names_of_a_running_gateway(user, hub):
    mine = user.home / "m.gguf"
    (user.home / "m.ini").write_text(
        "[short]\nhf-repo = org/m\nhf-token = of-the-preset\n"
        f"[org/m:Q4_K_M]\nmodel = {mine}\n[org/typo]\nhf-repo = org/none\n"
    )
    with user.serve(user.home / "m.ini"):
        assert "no file on this machine" in user.run("rm", "-y", "short").stderr
        file = Path(user.run("pull", "short").stdout.strip())
        assert file.name == "m-Q4_K_M.gguf" and file.exists()
        tokens = {sent["Authorization"] for _, path, sent in hub.requests if "org/m" in path}
        assert tokens == {"Bearer of-the-preset"}
        assert "org/none" in user.run("pull", "org/typo").stderr

        # The gateway's model of this name is not the one that the cache calls so.
        assert "delete it yourself" in user.run("rm", "-y", "org/m:Q4_K_M").stderr
        assert file.exists()
        assert user.run("rm", "-y", "short").stdout.startswith("Deleted org/m:Q4_K_M")
    assert not file.exists() and mine.exists()


def test_pull_takes_the_names_of_found_models(user, hub):
    shards = [f"Q6_K/m-0000{number}-of-00002.gguf" for number in (1, 2)]
    hub.files |= dict.fromkeys(shards, hub.files["m-Q4_K_M.gguf"])
    snapshot = user.home / ".cache/huggingface/hub/models--org--m/snapshots" / hub.commit
    elsewhere = user.home / "folder/c/d/m.gguf"
    for file in (snapshot / shards[0], elsewhere, user.home / "folder/a/b/m.gguf"):
        file.parent.mkdir(parents=True)
        file.write_bytes(hub.files[shards[0]])
    (user.home / "m.ini").write_text(f"[mine]\nmodel = {elsewhere}\nalias = org/m:Q6_K\n")
    assert user.run("pull", "a/b/m", "--models-dir", "folder").stdout.endswith("a/b/m.gguf\n")
    with user.serve(user.home / "m.ini", "--discover", "--models-dir", user.home / "folder"):
        assert user.run("pull", "a/b/m").stdout == f"{user.home}/folder/a/b/m.gguf\n"
        assert user.run("pull", "huggingface/org/m:Q6_K").stdout == f"{snapshot / shards[0]}\n"
        assert (snapshot / shards[1]).exists()
        assert user.run("rm", "-y", "huggingface/org/m:Q6_K").returncode == 0
    assert not (snapshot / shards[0]).exists()


def test_ollamas_pull_downloads_for_an_admin_only(user, hub):
    with user.serve(user.home / "m.gguf", "--api-key", "user", "--admin-key", "admin") as gateway:
        guest, admin = (
            ollama.Client(gateway.url, headers={"x-api-key": key}) for key in ("user", "admin")
        )
        assert guest.pull("m:latest").status == "success"
        with pytest.raises(ollama.ResponseError, match="admin"):
            guest.pull("hf.co/org/m:Q8_0")
        lines = list(admin.pull("hf.co/org/m:Q8_0", stream=True))
        assert (lines[0].status, lines[-1].status) == ("pulling manifest", "success")
        assert any(line.total and line.completed == line.total for line in lines)
        reply = guest.chat("hf.co/org/m:Q8_0", [{"role": "user", "content": "Hi"}])
        assert reply.message.content == "From the hub."


def test_a_download_shows_its_progress_and_can_be_cancelled(user, hub):
    hub.stall = "m-Q8_0.gguf"
    with user.serve("org/m:Q8_0") as gateway, ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(gateway.chat, "org/m:Q8_0")

        def jobs():
            return [
                job
                for job in gateway.http.get("/admin/workers").json()["jobs"]
                if job["total_bytes"]
            ]

        (job,) = wait_until(jobs)
        assert "downloading m-Q8_0.gguf" in user.run("ps").stdout
        assert user.run("cancel", job["id"]).returncode == 0
        assert "cancelled" in json.dumps(waiting.result().json())
        hub.stall = None
        assert text_of(gateway.chat("org/m")) == "From the hub."
