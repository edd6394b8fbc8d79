"""Models that come and go while a gateway runs."""

import json
from concurrent.futures import ThreadPoolExecutor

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
