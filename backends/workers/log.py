"""The last lines that a worker wrote."""

from collections import deque

LINES = 1000


class Log:
    """It lasts through restarts, so that a crash can be read afterwards."""

    def __init__(self) -> None:
        self.lines: deque[str] = deque(maxlen=LINES)
        self.total = 0

    def add(self, line: str) -> None:
        self.lines.append(line)
        self.total += 1

    def since(self, total: int) -> list[str]:
        return list(self.lines)[max(len(self.lines) - (self.total - total), 0) :]
