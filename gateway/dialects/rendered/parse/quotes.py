"""Whether the end of a JSON text is inside a string."""

import re

SIGNS = re.compile(r'\\.?|"', re.DOTALL)


class Quotes:
    def __init__(self) -> None:
        self.inside = False
        self._backslash = ""

    def feed(self, text: str) -> None:
        signs = SIGNS.findall(self._backslash + text)
        if signs.count('"') % 2 == 1:
            self.inside = not self.inside
        self._backslash = "\\" if signs[-1:] == ["\\"] else ""
