"""The terminal that the command shares with `exec`."""

from __future__ import annotations

import contextlib
import os
from typing import Any

_PLAIN_SCREEN = (
    b"\x1b[<u"  # Keys are sent as usual,
    b"\x1b[?1000;1002;1003;1004;1006;2004l"  # and the mouse, focus and pastes are not reported.
    b"\x1b[?1047l"  # The main screen,
    b"\x1b[0m\x1b[?25h\r\n"  # with plain text, a cursor and a new line.
)


class Terminal:
    """Remembers its modes, since a full-screen program that is ended may not put them back."""

    def __init__(self) -> None:
        self._modes = _modes()

    def restore(self) -> None:
        if self._modes is None or _modes() in (None, self._modes):
            return
        import termios

        with contextlib.suppress(OSError, termios.error):
            termios.tcsetattr(0, termios.TCSANOW, self._modes)
            os.write(0, _PLAIN_SCREEN)  # Our output may have been sent elsewhere.


def is_in_the_foreground() -> bool:
    """Of the terminal that the command reads. A parent that gave us pipes may have one too."""
    with contextlib.suppress(OSError, AttributeError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return False


def _modes() -> list[Any] | None:
    """None in the background, where the terminal is another job's."""
    if not is_in_the_foreground():
        return None
    import termios  # Windows has none, and no foreground either.

    return termios.tcgetattr(0)
