"""Saving a long conversation's state and restoring it, against computing it again."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from benchmarks.peers import ours
from benchmarks.real_model import smol, talk
from benchmarks.results import OURS, Part, Rounds, Sampler, Samples, Target
from benchmarks.traffic import send, usage_of
from tests.support.servers import HELLO, Server, scripted

TOKENS, ITEMS = 8000, 1015
RECOMPUTING, SAVING, RESTORING, FILE = "recomputing", "saving", "restoring", "file"
SAVE_RESTORE = Target(
    "save-restore",
    "Saving and restoring 8,000 tokens of SmolLM2",
    "s",
    RECOMPUTING,
    1,
    details=((SAVING, "s"), (RESTORING, "s"), (FILE, "MB"), (RECOMPUTING, "s")),
)


class Conversation:
    def __init__(self, server: Server, states: Path) -> None:
        self._server = server
        self._states = states
        self._messages = talk("blue", ITEMS)

    def turn(self) -> tuple[float, int]:
        """The seconds to the first token, with the model loaded, and the tokens from a cache."""
        self._greet("smol")
        body = {"model": "smol", "messages": self._messages, "max_tokens": 1}
        ((seconds, answer),) = send(self._server, body)
        usage = usage_of(answer)
        if usage["prompt_tokens"] < TOKENS:
            raise RuntimeError(f"the conversation has only {usage['prompt_tokens']} tokens")
        self._messages += [{"role": "assistant", "content": "Noted."}, *HELLO]
        return seconds, usage["prompt_tokens_details"]["cached_tokens"]

    def leave_and_return(self) -> dict[str, float]:
        before = set(self._states.glob("*.state"))
        saving = self._greet("other")
        written = set(self._states.glob("*.state")) - before
        size = sum(path.stat().st_size for path in written)
        restoring, cached = self.turn()
        if not written or cached < 0.99 * TOKENS:
            raise RuntimeError(f"{len(written)} states were saved, and {cached} tokens restored")
        return {OURS: saving + restoring, SAVING: saving, RESTORING: restoring, FILE: size / 1e6}

    def _greet(self, model: str) -> float:
        ((seconds, _),) = send(self._server, {"model": model, "messages": HELLO, "max_tokens": 1})
        return seconds


@contextlib.contextmanager
def save_restore(folder: Path) -> Iterator[dict[Target, Sampler]]:
    sections = {
        "smol": smol() | {"threads": 2, "ctx-size": 16384},
        "other": {"model": scripted(folder, "other", "Let me see.")},
    }
    with ours(folder, sections, 1) as server:
        conversation = Conversation(server, folder / "cache" / "slots")
        # Once only, since it takes far longer than all the rounds.
        recomputing, _ = conversation.turn()
        rounds = Rounds({OURS: conversation}, Conversation.leave_and_return, warm_up=False)

        def samples(count: int) -> Samples:
            taken = rounds(count)[OURS]
            names = (OURS, SAVING, RESTORING, FILE)
            figures = {name: [each[name] for each in taken] for name in names}
            return figures | {RECOMPUTING: [recomputing] * len(taken)}

        yield {SAVE_RESTORE: samples}


PARTS = [Part([SAVE_RESTORE], save_restore)]
