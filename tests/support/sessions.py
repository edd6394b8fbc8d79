"""Typical agent sessions, and the prompt tokens that a server makes llama.cpp process in them.

The floor is what a perfect cache would process: each prompt, less its longest common start with an
earlier one on that model. The count comes from the workers' own logs, so it includes any work that
a server hides, and it does not depend on the machine's speed. There is room for one model.
"""

import random
import re
import shlex
import time
from contextlib import ExitStack

from tests.support import lab
from tests.support.cases import TOOLS
from tests.support.projector import write_projector
from tests.support.servers import CHAT, GatewayServer, write_ini
from tests.support.shaped_gguf import write_shaped_gguf

THOUGHT = ["I should look at that first.\n", "</think>"]
CALL = (
    "\n\n<tool_call>\n<function=find>\n"
    "<parameter=code>\nmain\n</parameter>\n</function>\n</tool_call>"
)
ANSWER = "\n\nAll is well."
REPLIES = {"a": CALL, "b": CALL, "c": ANSWER, "d": ANSWER}
PROCESSED = re.compile(r"prompt eval time =\s+[\d.]+ ms /\s+(\d+) tokens")


def text(seed, size):
    """Filler of `size` tokens, since the vocabulary has a token for each byte."""
    letters = random.Random(str(seed)).choices("abcdefgh  ", k=size - 2)
    return f"[{''.join(letters)}]"


def common_start(one, other):
    shorter = min(len(one), len(other))
    return next((place for place in range(shorter) if one[place] != other[place]), shorter)


class Client(ExitStack):
    """Owns the server that `start` gives, and remembers what it was asked."""

    def __init__(self, start):
        super().__init__()
        self._start = start
        self._server = None
        self.requests = []

    def __enter__(self):
        self.restart()
        return self

    def restart(self):
        self.close()
        self._server = self.enter_context(self._start())

    def ask(self, request):
        self.requests.append(request)
        return self.post(CHAT, request)["choices"][0]["message"]

    def floor(self):
        seen, total = {}, 0
        for request in sorted(self.requests, key=lambda request: request["model"]):
            tokens = self.tokens_of(request)
            earlier = seen.setdefault(request["model"].removesuffix("-fast"), [])
            shared = (common_start(tokens, old) for old in earlier)
            total += len(tokens) - max(shared, default=0)
            earlier.append(tokens)
        return total

    def tokens_of(self, request):
        prompt = self.post("/apply-template", request)["prompt"]
        body = {"model": request["model"], "content": prompt, "parse_special": True}
        return self.post("/tokenize", body)["tokens"]

    def post(self, path, body):
        response = self._server.http.post(path, json=body, timeout=120)
        assert response.status_code == 200, response.text
        return response.json()


class Agent:
    def __init__(self, client, model, name, system="", returns_thoughts=True):
        self.client = client
        self.model = model
        self.name = name
        self.messages = [{"role": "system", "content": system or text(name, 5000)}]
        self._returned = ["role", "content", "tool_calls"]
        if returns_thoughts:
            self._returned += ["reasoning_content", "reasoning"]  # The second is Ollama's.

    def say(self, size=300):
        self._step({"role": "user", "content": self._new_text(size)})

    def go_on(self, size=700):
        """Answer the last call if there is one, and else speak as the user."""
        if calls := self.messages[-1].get("tool_calls"):
            result = self._new_text(size)
            self._step({"role": "tool", "tool_call_id": calls[0]["id"], "content": result})
        else:
            self.say()

    def _new_text(self, size):
        return text((self.name, len(self.client.requests)), size)

    def _step(self, message):
        self.messages.append(message)
        request = {"model": self.model, "messages": list(self.messages)}
        if REPLIES.get(self.model) == CALL:
            request["tools"] = TOOLS
        reply = self.client.ask(request | {"temperature": 0, "max_tokens": 50})
        returned = {key: reply[key] for key in self._returned if reply.get(key) is not None}
        self.messages.append(returned)


def take_turns(agents, rounds):
    for agent in agents * rounds:
        agent.go_on()


def tool_loop(client):
    """One agent calls tools, and its user speaks up twice."""
    agent = Agent(client, "a", 1)
    for _ in range(3):
        agent.say()
        take_turns([agent], 3)


def new_tasks(client):
    """One coding agent is started five times: the same system prompt and tools, a new task."""
    for task in range(5):
        agent = Agent(client, "a", task, text("shared", 6000))
        agent.say(900)
        agent.go_on()


def rewind(client):
    """The user goes back two turns and asks something else, twice."""
    agent = Agent(client, "c", 1)
    for _ in range(2):
        for _ in range(4):
            agent.say(700)
        del agent.messages[-4:]
    agent.say(700)


def thinking_switch(client):
    """A chat alternates between a thinking and a non-thinking profile."""
    agent = Agent(client, "c", 1)
    for agent.model in ["c", "c-fast"] * 3:
        agent.say()


def swap_chats(client):
    """Two chats on two models take turns."""
    take_turns([Agent(client, "c", 1), Agent(client, "d", 2)], 5)


def swap_agents(client):
    """Two tool loops on two models take turns. One client returns thoughts and one does not."""
    take_turns([Agent(client, "a", 1), Agent(client, "b", 2, returns_thoughts=False)], 5)


def swap_with_projector(client):
    """The same with a vision projector loaded, as a repository with one gets by default."""
    swap_agents(client)


def swap_after_title(client, rounds=5):
    """After each turn the same model is asked for a title, and then another model is used."""
    agent, other = Agent(client, "c", 1), Agent(client, "d", 2, "Be brief.")
    for turn in range(rounds):
        agent.say()
        Agent(client, "c", f"title {turn}", "Write a title.").say(100)
        other.say(50)


def swap_many_chats(client, people=6, rounds=4):
    """Six people chat on one model, and between rounds another model is used."""
    chats = [Agent(client, "c", person) for person in range(people)]
    take_turns([*chats, Agent(client, "d", "other")], rounds)


def restart(client, rounds=3):
    """The server is stopped and started between the turns of a tool loop."""
    agent = Agent(client, "a", 1)
    take_turns([agent], 2)
    for _ in range(rounds - 1):
        client.restart()
        take_turns([agent], 2)


SESSIONS = [
    tool_loop,
    new_tasks,
    rewind,
    thinking_switch,
    swap_chats,
    swap_agents,
    swap_with_projector,
    swap_after_title,
    swap_many_chats,
    restart,
]


def write_preset(folder, shape, projector=False):
    """`a` and `b` always call a tool, `c` and `d` answer, and `c-fast` is `c` without thinking."""
    template = lab.template("Qwen3.5-4B")
    # `parallel` is left out, so that workers have as many slots as a user's do.
    sections = {"*": {"ctx-size": 32768, "threads": 1, "jinja": "true", "device": "none"}}
    for name, reply in REPLIES.items():
        model = folder / f"{name}.gguf"
        write_shaped_gguf(model, shape, [*THOUGHT, reply], template)
        sections[name] = {"model": model}
    sections["c-fast"] = sections["c"] | {"chat-template-kwargs": '{"enable_thinking": false}'}
    if projector:
        sections["*"]["mmproj"] = write_projector(folder / "a.gguf")
    return write_ini(folder, sections)


class LoggedProgram:
    """A llama-server whose every run also writes to one log."""

    def __init__(self, folder, program):
        self.path = folder / "llama-server"
        self.log = folder / "workers.log"
        tee = f"tee -a {shlex.quote(str(self.log))}"
        run = f'exec {shlex.quote(program)} "$@" > >({tee}) 2> >({tee} >&2)'
        self.path.write_text(f"#!/bin/bash\n{run}\n")
        self.path.chmod(0o755)

    def processed(self):
        time.sleep(0.3)  # A worker logs a request after it has answered.
        return sum(map(int, PROCESSED.findall(self.log.read_text(errors="replace"))))


def gateway(preset, program):
    env = {
        "LLAMA_GATEWAY_LLAMA_SERVER": str(program),
        "LLAMA_GATEWAY_CACHE_DIR": str(preset.with_name("cache")),
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
    }
    return GatewayServer(preset, "--models-max", 1, env=env)


def measure(folder, session, shape, program, serve):
    """Tokens over floor for the server that `serve(preset, program)` starts."""
    logged = LoggedProgram(folder, program)
    preset = write_preset(folder, shape, projector=session is swap_with_projector)
    with Client(lambda: serve(preset, logged.path)) as client:
        session(client)
        processed = logged.processed()
        assert processed, "the workers logged no prompt timings"
        return processed / client.floor()


def tokens_over_floor(folder, session, shape, build=lab.NEW_BUILD):
    """For the gateway. `folder` is empty, and `session` is any function of a `Client`."""
    return measure(folder, session, shape, lab.llama_server(build), gateway)
