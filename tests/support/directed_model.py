"""A model on a real llama-server whose replies follow a script, turn by turn.

`director.py` forces each reply, and the worker still processes and caches every prompt. The model
has Qwen3.5's template, hybrid memory and commonest tokens, so prompts are near their real size.
"""

import json
import shlex
import sys
from dataclasses import dataclass

from tests.support import director, lab
from tests.support.ports import free_port
from tests.support.replay_gguf import read_metadata
from tests.support.sessions import LoggedProgram, common_start
from tests.support.shaped_gguf import write_shaped_gguf

MERGES = 30_000
MARKERS = ["</think>", "<tool_call>", "</tool_call>"]


def call(tool, /, **arguments):
    """A tool call as Qwen3.5 writes it."""
    parameters = "".join(
        f"<parameter={name}>\n{value if isinstance(value, str) else json.dumps(value)}\n"
        "</parameter>\n"
        for name, value in arguments.items()
    )
    return f"<tool_call>\n<function={tool}>\n{parameters}</function>\n</tool_call>"


def repeat(reply, *, until):
    """Among `replies`, this waits for a text to reach the prompt, such as a subagent's report."""
    return {"repeat": reply, "until": until}


@dataclass
class Turn:
    prompt: str
    tokens: list[int]
    reply: str
    is_aside: bool

    @property
    def thinks(self):
        return self.prompt.endswith("<think>\n")


class DirectedModel:
    """Serve `path` with `program.path` as llama-server.

    The main conversation gets `replies` in order. `asides` maps a cue to the reply for any prompt
    that has the cue in its newest messages, such as a subagent's task.
    """

    def __init__(self, folder, replies, asides):
        self.path = folder / "directed.gguf"
        vocabulary = read_metadata(lab.vocabularies_dir() / "ggml-vocab-qwen35.gguf")
        merges = vocabulary["tokenizer.ggml.merges"][:MERGES]
        write_shaped_gguf(self.path, "hybrid", MARKERS, lab.template("Qwen3.5-4B"), merges)

        self._turns = folder / "turns.jsonl"
        self._turns.touch()
        script, program = folder / "script.json", folder / "director"
        worker = {"program": lab.llama_server(), "port": free_port(), "turns": str(self._turns)}
        script.write_text(json.dumps(worker | {"replies": replies, "asides": asides}))
        command = shlex.join([sys.executable, "-P", director.__file__, str(script)])
        program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        program.chmod(0o755)
        self.program = LoggedProgram(folder, str(program))

    def turns(self):
        *finished, _ = self._turns.read_text().split("\n")
        return [Turn(**json.loads(line)) for line in finished]

    def turn_with(self, reply):
        return next((turn for turn in self.turns() if turn.reply == reply), None)

    def main_prompts(self):
        return [turn.prompt for turn in self.turns() if not turn.is_aside]

    def tokens_over_floor(self):
        """The floor is what a perfect cache would process, as in `sessions.py`."""
        prompts = [turn.tokens for turn in self.turns()]
        floor = sum(
            len(tokens) - max((common_start(tokens, old) for old in prompts[:number]), default=0)
            for number, tokens in enumerate(prompts)
        )
        processed = self.program.processed()
        print(f"Workers processed {processed} tokens, {processed / floor:.3f} times the floor.")
        return processed / floor
