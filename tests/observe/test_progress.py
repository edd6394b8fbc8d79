"""A long prompt's size, progress and time left."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from backends.progress import PromptProgress
from gateway.cli.main import main
from tests.support import lab
from tests.support.servers import GATEWAY, GatewayServer, llama_server, sse, wait_until, write_ini
from tests.support.shaped_gguf import write_shaped_gguf
from tests.support.terminal import Terminal

LOOPBACK = ("127.0.0.1", 0)


def report(total, cache, processed, time_ms):
    return {"total": total, "cache": cache, "processed": processed, "time_ms": time_ms}


def test_the_time_left_follows_the_latest_batch_and_counts_down():
    progress = PromptProgress()
    progress.add(report(5000, 1000, 1000, 0), now=0)
    assert progress.seconds_left(5) is None
    progress.add(report(5000, 1000, 2000, 10_000), now=10)
    assert (progress.seconds_left(10), progress.seconds_left(14)) == (30, 26)
    progress.add(report(5000, 1000, 3000, 30_000), now=30)
    assert (progress.seconds_left(30), progress.seconds_left(71)) == (40, None)


def test_the_parts_of_a_primed_prompt_count_towards_the_whole():
    progress = PromptProgress(total=5000)
    progress.add(report(1000, 0, 0, 0), now=0)
    progress.add(report(1000, 0, 1000, 10_000), now=10)
    assert (progress.size, progress.seconds_left(10)) == (5000, 40)
    progress.add(report(5000, 1000, 1000, 0), now=10)
    progress.add(report(5000, 1000, 2000, 20_000), now=30)
    assert (progress.cached, progress.milliseconds, progress.seconds_left(30)) == (0, 30_000, 60)


class Relay:
    """Stands before a real worker, and holds back what follows a report in mid-prompt.

    It makes the reported times long, as those of a real model are.
    """

    def __init__(self, worker):
        self.worker, self.release, self.holds_at_once = worker, threading.Event(), False

    def pass_on(self, handler):
        body = handler.rfile.read(int(handler.headers.get("content-length", 0)))
        with self.worker.http.stream(handler.command, handler.path, content=body) as answer:
            handler.send_response(answer.status_code)
            handler.send_header("content-type", answer.headers["content-type"])
            handler.end_headers()
            for line in answer.iter_lines():
                progress = None
                if '"prompt_progress"' in line:
                    chunk = json.loads(line.removeprefix("data: "))
                    progress = chunk["prompt_progress"]
                    progress["time_ms"] = 100 * (progress["processed"] - progress["cache"])
                    line = f"data: {json.dumps(chunk)}"
                if progress and self.holds_at_once:
                    self.release.wait()
                handler.wfile.write(f"{line}\n".encode())
                if progress and progress["cache"] < progress["processed"]:
                    self.release.wait()


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("progress")
    model = folder / "m.gguf"
    write_shaped_gguf(model, "hybrid", ["Hel", "lo."], lab.template("Qwen3.5-4B"))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):  # The gateway hangs up on a stream that it has finished.
                relay.pass_on(self)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with llama_server(model, "-b", 256) as worker, ThreadingHTTPServer(LOOPBACK, Handler) as front:
        relay, url = Relay(worker), f"http://127.0.0.1:{front.server_port}"
        threading.Thread(target=front.serve_forever, daemon=True).start()
        sections = {"rendered": {"url": url}, "forwarded": {"url": url, "dialect": "worker"}}
        with GatewayServer(write_ini(folder, sections)) as gateway:
            yield gateway, relay
        front.shutdown()


@pytest.fixture
def held(stack):
    gateway, relay = stack
    relay.release.clear()
    relay.holds_at_once = False
    with ThreadPoolExecutor() as threads:
        yield gateway, relay, threads
        relay.release.set()


def new_text():
    """No earlier test has left it in the worker's cache."""
    return f"{os.urandom(8).hex()} {'word ' * 400}"


def new_chat():
    return [{"role": "system", "content": new_text()}, {"role": "user", "content": "Go."}]


def running_with(gateway, field):
    def found():
        running = gateway.http.get("/admin/requests").json()["running"]
        return next((request for request in running if request[field]), None)

    return wait_until(found)


@pytest.mark.parametrize("model", ["rendered", "forwarded"])
def test_the_commands_show_the_size_the_progress_and_the_time_left(held, model):
    gateway, relay, threads = held
    answer = threads.submit(gateway.chat, model, new_chat())
    request = running_with(gateway, "processed_tokens")
    left = request["prompt_tokens"] - request["processed_tokens"]
    assert request["phase"] == "prompt" and 0 < request["seconds_left"] <= left / 10
    done = "{processed_tokens:,} of {prompt_tokens:,} tokens".format(**request)
    listed = CliRunner().invoke(main, ["requests", "--url", gateway.url]).output
    assert f"{done} read, about " in listed
    said = CliRunner().invoke(main, ["why", request["id"], "--url", gateway.url]).output
    assert f"{done} are done.\nThe rest should take about " in said
    relay.release.set()
    assert answer.result().json()["usage"]["prompt_tokens"] == request["prompt_tokens"]


def test_a_prompt_that_the_worker_has_not_begun_shows_its_size(held):
    gateway, relay, threads = held
    relay.holds_at_once = True
    answer = threads.submit(gateway.chat, "forwarded", new_chat())
    request = running_with(gateway, "prompt_tokens")
    assert (request["processed_tokens"], request["seconds_left"]) == (0, None)
    relay.release.set()
    assert answer.result().json()["usage"]["prompt_tokens"] == request["prompt_tokens"]


def test_the_workers_own_reports_are_not_taken_for_a_reply(held):
    gateway, relay, threads = held
    body = {"model": "forwarded", "prompt": new_text(), "stream": True, "return_progress": True}
    answer = threads.submit(gateway.http.post, "/completion", json=body)
    request = running_with(gateway, "seconds_left")
    assert request["phase"] == "prompt" and request["processed_tokens"] < request["prompt_tokens"]
    relay.release.set()
    assert "prompt_progress" in sse(answer.result().text)[0]


def test_any_client_can_ask_for_the_progress(held):
    gateway, relay, _ = held
    reports = []
    with gateway.openai().chat.completions.stream(
        model="rendered", messages=new_chat(), extra_body={"return_progress": True, "think": False}
    ) as stream:
        for chunk in (event.chunk for event in stream if event.type == "chunk"):
            if (progress := chunk.model_extra.get("prompt_progress")) and progress["processed"]:
                reports.append(progress)
                relay.release.set()
        message = stream.get_final_completion().choices[0].message
    assert (message.role, message.content) == ("assistant", "Hello.")
    assert reports[0]["cache"] < reports[0]["processed"] < reports[0]["total"]
    assert reports[0]["time_ms"] > 0 and reports[0]["seconds_left"] > 0


@pytest.mark.slow
def test_chat_shows_the_progress_and_then_only_the_reply(held, tmp_path):
    gateway, relay, _ = held
    argv = [GATEWAY, "chat", "rendered", new_text(), "--no-think", "--url", gateway.url]
    no_admin = os.environ | {"LLAMA_GATEWAY_STATE_DIR": str(tmp_path)}
    with Terminal(argv, no_admin, tmp_path) as terminal:
        terminal.wait_for(r"^\d+ of 2,\d+ tokens read, about \d+ s left$")
        relay.release.set()
        terminal.wait_for(r"^Hello\.$")
