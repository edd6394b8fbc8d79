"""A program on a pseudo-terminal, with the screen that its user would see."""

import contextlib
import os
import pty
import re
import select
import subprocess
import termios
import time

import psutil
import pyte

ROWS, COLUMNS = 50, 160
ENTER, DOWN = "\r", "\x1b[B"
UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[[<>=?][0-9;]*[umqn]|\x1b[P_].*?\x1b\\")


class Terminal:
    """A context manager. `shown` has every line that has been on the screen."""

    def __init__(self, argv, env, cwd):
        self._keyboard, device = pty.openpty()
        termios.tcsetwinsize(device, (ROWS, COLUMNS))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
        self.process = subprocess.Popen(["setsid", "--ctty", *argv], env=env, cwd=cwd, **streams)
        os.close(device)
        self._screen = pyte.Screen(COLUMNS, ROWS)
        self._screen.write_process_input = self.press
        self._stream = pyte.ByteStream(self._screen)
        self.text = ""
        self.shown = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    child.kill()
            self.process.kill()
        self.process.wait()
        os.close(self._keyboard)

    def press(self, keys):
        with contextlib.suppress(OSError):  # The program may just have ended.
            os.write(self._keyboard, keys.encode())

    def enter(self, line):
        """Type a line. An agent takes an Enter that follows at once for part of a paste."""
        self.press(line)
        self.wait_for(re.escape(line))
        time.sleep(0.5)
        self.press(ENTER)

    def wait_until(self, condition, answers=None, seconds=240):
        """Meanwhile, press the keys that `answers` has for a pattern that is on the screen.

        The pattern must have been there for a moment, since a program may still be acting on
        earlier keys. If it stays for long, the program has dropped the keys and gets them again.
        """
        deadline, seen, press_at = time.monotonic() + seconds, None, 0
        while True:
            has_ended = self.process.poll() is not None
            self._read()
            if condition():
                return
            assert not has_ended, f"the program ended with:\n{self.text}"
            assert time.monotonic() < deadline, f"gave up waiting at:\n{self.text}"
            sign = next((sign for sign in answers or {} if re.search(sign, self.text)), None)
            if sign != seen:
                seen, press_at = sign, time.monotonic() + 0.7
            elif sign and time.monotonic() > press_at:
                self.press(answers[sign])
                press_at = time.monotonic() + 5

    def wait_for(self, pattern, answers=None):
        self.wait_until(lambda: re.search(pattern, self.text), answers)

    def _read(self):
        time.sleep(0.1)
        output = b""
        with contextlib.suppress(OSError):  # Linux reports the end of the output as an error.
            while select.select([self._keyboard], [], [], 0.01)[0] and len(output) < 1 << 20:
                output += os.read(self._keyboard, 1 << 16)
        if output:
            self._stream.feed(UNKNOWN_TO_PYTE.sub(b"", output))
            rows = (self._screen.buffer[row] for row in range(ROWS))
            lines = ["".join(row[at].data for at in range(COLUMNS)).rstrip() for row in rows]
            self.text = "\n".join(filter(None, lines))
            self.shown.update(lines)
