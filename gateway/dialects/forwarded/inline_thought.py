"""Takes a leading `<think>` block out of a stream of text, for a server that leaves it there."""

from typing import Literal

from gateway.families.table import THINK


class InlineThought:
    """Owns the text that may yet turn out to be a tag, or the space around one."""

    def __init__(self) -> None:
        self._place: Literal["start", "thought", "after", "text"] = "start"
        self._held = ""
        self._has_thought = False

    def split(self, piece: str, is_last: bool) -> tuple[str, str]:
        """The thought and the text that can be sent now."""
        rest, self._held, thought = self._held + piece, "", ""
        if self._place == "start":
            if rest.lstrip().startswith(THINK.open):
                self._place, rest = "thought", rest.lstrip().removeprefix(THINK.open)
            elif THINK.open.startswith(rest.lstrip()) and not is_last:
                self._held, rest = rest, ""
            else:
                self._place = "text"
        if self._place == "thought":
            thought, rest = self._read_thought(rest, is_last)
        if self._place == "after" and (rest := rest.lstrip()):
            self._place = "text"
        return thought, rest

    def _read_thought(self, text: str, is_last: bool) -> tuple[str, str]:
        thought, closer, rest = text.partition(THINK.close)
        if not self._has_thought:
            thought = thought.lstrip()
        if closer or is_last:
            self._place = "after"
            return thought.rstrip(), rest
        last_tag = thought.rfind(THINK.close[0])
        may_close = last_tag >= 0 and THINK.close.startswith(thought[last_tag:])
        sure = (thought[:last_tag] if may_close else thought).rstrip()
        self._held = thought[len(sure) :]
        self._has_thought |= bool(sure)
        return sure, ""
