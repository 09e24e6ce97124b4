"""Prints for people, in such a way that users' text stays text."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from typing import TextIO

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from ._streams import discard_output

# Control characters but tab and newline, overrides of the text's direction, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BREAKS = {ord(each): ascii(each)[1:-1] for each in "\t\n\u2028\u2029"}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit, and so end any program whose run has the `progress` observer."""
        discard_output(self.file.fileno())


def printable(text: object) -> str:
    """Text that a terminal will not interpret."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def one_line(text: object) -> str:
    """Printable text that cannot pass for another row or cell."""
    return printable(text).translate(_BREAKS)


def literal(text: object, style: str = "") -> Text:
    """Text that neither rich nor a terminal will interpret."""
    return Text(printable(text), style)


def console(file: TextIO) -> Console:
    # A file or a pipe has no width, and its lines are searched, so they are left whole.
    width = None if file.isatty() else 10_000
    return _Console(file=file, width=width, markup=False, emoji=False, highlight=False)


def say(text: object = "", style: str = "") -> None:
    """Print a line of the command's answer, which only the terminal may wrap."""
    console(sys.stdout).print(literal(text, style), soft_wrap=True)


def note(text: object, style: str = "") -> None:
    """Print a line that is not part of the answer."""
    console(sys.stderr).print(literal(text, style), soft_wrap=True)


def show(layout: RenderableType, file: TextIO | None = None) -> None:
    """Print a table or a tree, without the spaces that pad its lines."""
    output = console(file or sys.stdout)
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
