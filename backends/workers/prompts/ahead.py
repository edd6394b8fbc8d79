"""Processes the beginning of a conversation's next prompt while its client is still busy."""

from dataclasses import replace

from backends.work import Work
from backends.workers.prompts.policy import WORTH_A_FILE
from backends.workers.prompts.prompt import SlotPrompt
from backends.workers.prompts.store import StateStore
from backends.workers.prompts.table import Slot, State
from backends.workers.prompts.turn import Model, SlotTurn

PIECE_SECONDS = 1
"""A request that arrives waits for the piece that is being processed."""
FEWEST_TOKENS, MOST_TOKENS = 32, 2048
"""The limits of one piece. The upper one is llama-server's default batch."""
MOST_CHECKPOINTS = 12
"""Each piece makes a checkpoint, and many would push out those at the message boundaries."""


async def read_ahead(slot: Slot, model: Model, store: StateStore | None) -> None:
    """Process one piece. The slot's `next_prompt` stays for as long as there is more to do."""
    next_prompt, state = slot.next_prompt, slot.state
    slot.next_prompt = None
    if not next_prompt or not state or not (prompt := next_prompt.prompt):
        return
    if not next_prompt.piece:
        if state.reach(prompt) >= state.end.length:
            return  # The slot holds all but the template's next few tokens.
        if not (state := await _safe_to_overwrite(slot, state, prompt, store)):
            return
        asked = min(state.prompt.asked, prompt.shared_with(state.prompt))
        prompt = next_prompt.prompt = replace(prompt, asked=asked)
        next_prompt.piece = _piece_size(len(prompt.text) - state.reach(prompt), model)
    turn = SlotTurn(slot, prompt, model, Work())
    turn.begin(state)
    try:
        await turn.prime(min(turn.state.end.length + next_prompt.piece, len(prompt.text)))
    finally:
        turn.end()
        next_prompt.count(turn.work.processed)
    if turn.state.end.length < len(prompt.text):
        slot.next_prompt = next_prompt


async def _safe_to_overwrite(
    slot: Slot, state: State, prompt: SlotPrompt, store: StateStore | None
) -> State | None:
    """If the guess rewrites the last prompt, a copy keeps a wrong guess from costing anything."""
    if state.prompt.stable - prompt.shared_with(state.prompt) < WORTH_A_FILE:
        return state
    if not store or store.seconds_to_copy(state) > state.seconds:
        return None
    saved = await store.save(slot.number, state)
    return replace(state, replaces=saved) if saved else None


def _piece_size(characters: int, model: Model) -> int:
    tokens = max(PIECE_SECONDS / model.seconds_per_token, FEWEST_TOKENS)
    if model.needs_checkpoints:
        tokens = max(tokens, characters * model.tokens_per_character / MOST_CHECKPOINTS)
    return int(min(tokens, MOST_TOKENS) / model.tokens_per_character) + 1
