"""The real agents, in a terminal, from `launch` to a finished edit."""

import re
from itertools import pairwise

import pytest

from tests.real_agents.session import launched
from tests.support.directed_model import DirectedModel, call, repeat
from tests.support.sessions import common_start
from tests.support.terminal import DOWN, ENTER

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

TASK, NEXT_TASK = "Please change the words in the note", "Now say goodbye"
ERRAND, REPORT = "Count the heron's feathers.", "The heron has 4711 feathers."
DONE, GOODBYE = "The note is changed.", "Goodbye for now."
SUMMARY = "The user wanted new words in the note, and has them."
TITLE = '{"title": "New words"}'


@pytest.fixture
def note(tmp_path):
    path = tmp_path / "work" / "note.txt"
    path.parent.mkdir()
    path.write_text("old words\n")
    return path


def assert_only_grow(prompts):
    """The floor would not show a prompt whose beginning changes, since it rises too."""
    for earlier, later in pairwise(prompts):
        shared = common_start(earlier, later)
        assert shared == len(earlier), (earlier[shared:][:300], later[shared:][:300])


def assert_searched_delegated_and_compacted(model, deferred_tool):
    *task, compacted = model.main_prompts()
    definition = f'"name": "{deferred_tool}"'
    assert definition not in task[0] and definition in task[1]
    assert model.turn_with(REPORT).is_aside and REPORT in task[-1]
    assert SUMMARY in compacted and REPORT not in compacted.partition(SUMMARY)[0]
    assert_only_grow(task)


def assert_went_well(terminal, model, title):
    assert not model.turn_with(title).thinks
    assert all(turn.thinks for turn in model.turns() if not turn.is_aside)
    # The first line is `launch`'s own, and the name of the provider is no complaint.
    others = [line for line in terminal.shown if not line.startswith("Starting a gateway")]
    assert not [line for line in others if re.search(r"(?i)(?<!llama-)gateway", line)]
    # A count far below the floor would mean that the logs were misread.
    assert 0.9 <= model.tokens_over_floor() <= 1.15


def test_claude_code(tmp_path, note):
    replies = [
        call("ToolSearch", query="select:CronList", max_results=1),
        call("CronList"),
        call("Agent", description="Count", prompt=ERRAND),
        repeat(call("CronList"), until=REPORT),
        call("Bash", command="touch ran.txt", description="Leave a mark"),
        call("Read", file_path=str(note)),
        call("Edit", file_path=str(note), old_string="old", new_string="new"),
        call("Bash", command="seq 2400", description="Fill the context"),
        call("CronList"),
        DONE,
    ]
    summary = f"<summary>{SUMMARY}</summary>"
    asides = {"Respond with TEXT ONLY": summary, ERRAND: REPORT, "<session>": TITLE}
    model = DirectedModel(tmp_path, replies, asides)
    quiet = {"CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1"}
    with launched(tmp_path, "claude-code", model, env=quiet) as terminal:
        welcome = dict.fromkeys(("text style", "Enter to continue", "❯.*Yes, I trust"), ENTER)
        welcome["❯.*No, exit"] = DOWN
        terminal.wait_for("for shortcuts", welcome)
        terminal.enter(TASK)
        terminal.wait_for("Do you want to proceed")
        assert not note.with_name("ran.txt").exists()
        terminal.wait_for("Do you want to make this edit", {"Do you want to proceed": ENTER})
        assert note.read_text() == "old words\n"
        terminal.wait_for(DONE, {"Do you want to (make this edit|proceed)": ENTER})

    assert note.read_text() == "new words\n" and note.with_name("ran.txt").exists()
    assert "No scheduled jobs" in model.main_prompts()[2]
    assert_searched_delegated_and_compacted(model, "CronList")
    # It compacted by itself in the middle of the task, and that used the task's cache.
    fullest = model.main_prompts()[-2]
    assert "\n2400\n" in fullest[: common_start(fullest, model.turn_with(summary).prompt)]
    assert_went_well(terminal, model, TITLE)


def test_codex(tmp_path, note):
    config = tmp_path / "home" / ".codex" / "config.toml"
    config.parent.mkdir(parents=True)
    quiet = ["analytics.enabled", "feedback.enabled", "check_for_update_on_startup"]
    users_own = "".join(f"{name} = false\n" for name in [*quiet, "features.plugins"])
    config.write_text(users_own)
    patch = "*** Begin Patch\n*** Update File: note.txt\n@@\n-old words\n+new words\n*** End Patch"
    replies = [
        call("tool_search", query="spawn a subagent and wait for it"),
        call("spawn_agent", message=ERRAND),
        repeat(call("list_mcp_resources"), until=REPORT),
        call("apply_patch", input=patch),
        DONE,
        GOODBYE,
    ]
    model = DirectedModel(
        tmp_path,
        replies,
        {"task title": TITLE, "Reply with the summary alone": SUMMARY, ERRAND: REPORT},
    )
    with launched(tmp_path, "codex", model) as terminal:
        terminal.wait_for("for shortcuts", {"(?i)trust": ENTER})
        terminal.enter(TASK)
        terminal.wait_for(DONE)
        terminal.enter("/compact")
        terminal.wait_for("(?i)compacted")
        terminal.enter(NEXT_TASK)
        terminal.wait_for(GOODBYE)

    assert note.read_text() == "new words\n"
    assert "You are a coding agent running in the Codex CLI" in model.turn_with(DONE).prompt
    assert config.read_text().startswith(users_own) and "llama-gateway" not in config.read_text()
    assert_searched_delegated_and_compacted(model, "spawn_agent")
    assert_went_well(terminal, model, TITLE)


def test_opencode(tmp_path, note):
    replies = [
        call("read", filePath=str(note)),
        call("edit", filePath=str(note), oldString="old", newString="new"),
        DONE,
    ]
    model = DirectedModel(tmp_path, replies, {"title generator": "New words"})
    switches = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE"]
    quiet = {f"OPENCODE_DISABLE_{name}": "1" for name in switches} | {"npm_config_offline": "true"}
    with launched(tmp_path, "opencode", model, env=quiet) as terminal:
        terminal.wait_for("Ask anything")
        terminal.enter(TASK)
        terminal.wait_for(DONE)
        terminal.wait_until(lambda: model.turn_with("New words"))

    assert note.read_text() == "new words\n"
    assert_only_grow(model.main_prompts())
    assert_went_well(terminal, model, "New words")
