"""All output passes through here, so that users' text stays text."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import TextIO

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

# Control characters but tab and newline, overrides of the text's direction, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def literal(text: object, style: str = "") -> Text:
    """Text that neither rich nor the terminal will interpret, in characters that stdout has."""
    shown = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return Text(shown.encode(encoding, "backslashreplace").decode(encoding), style)


def console(file: TextIO) -> Console:
    # A file or a pipe has no width, and its lines are searched, so they are left whole.
    width = None if file.isatty() else 10_000
    return Console(file=file, width=width, markup=False, emoji=False, highlight=False)


def say(text: object = "", style: str = "") -> None:
    """Print a line of the command's answer, which only the terminal may wrap."""
    console(sys.stdout).print(literal(text, style), soft_wrap=True)


def note(text: object, style: str = "") -> None:
    """Print a line that is not part of the answer."""
    console(sys.stderr).print(literal(text, style), soft_wrap=True)


def show(layout: RenderableType) -> None:
    """Print a table or a tree, without the spaces that pad its lines."""
    output = console(sys.stdout)
    for segments in output.render_lines(layout, pad=False):
        line = Text.assemble(*((each.text, each.style or "") for each in segments))
        line.rstrip()
        output.print(line, soft_wrap=True)


def columns(rows: Iterable[Iterable[object]]) -> Table:
    """Aligned rows, whose first cells are their labels."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for row in rows:
        table.add_row(*map(literal, row))
    for column in table.columns:
        column.overflow = "fold"
    return table


def reserve_stdout() -> Callable[[object], None]:
    """Send all other output to stderr, and give the one way left to stdout, which writes JSON.

    This is never undone, since abandoned threads and exit handlers may print after the answer.
    """
    sys.stdout.flush()
    reserved = os.dup(1)
    os.dup2(2, 1)  # Also for child processes and C libraries.
    sys.stdout = sys.stderr

    def answer(value: object) -> None:
        with open(reserved, "w", encoding="ascii") as stdout:
            print(json.dumps(value, indent=2, allow_nan=False), file=stdout)

    return answer
