"""`calls`

A run may have too many records to hold in memory. So the table and the CSV read them twice: once
to find the columns, and once to print them.
"""

from __future__ import annotations

import codecs
import csv
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import fields
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rich.cells import cell_len

from gepa_stoppers import CallRecord, ConfigurationError, read_calls

from .._exit import Status
from .._formatting import cost_text, counted, precise_dollars
from .._input.run_file import enter_recorded
from .._spreadsheet import text_cell
from .._terminal import one_line, say

_FIELDS = [each.name for each in fields(CallRecord) if each.name != "labels"]
_MAX_WIDTH = 48
"""A longer cell is shown whole, but does not widen every other row."""


def list_calls(path: Path, as_csv: bool, as_json: bool) -> Status:
    if as_csv and as_json:
        raise ConfigurationError("give --csv or --json, not both")
    write = _write_csv if as_csv else _write_json if as_json else _write_table
    write(enter_recorded(path)["run_dir"])
    return Status.FINISHED


def _write_json(run_dir: Path) -> None:
    calls, separator = read_calls(run_dir), ""
    sys.stdout.write("[")
    for call in calls:
        values = {**vars(call), "at": call.at.isoformat()}
        sys.stdout.write(f"{separator}\n  {json.dumps(values, allow_nan=False)}")
        separator = ","
    sys.stdout.write("\n]\n")


def _write_csv(run_dir: Path) -> None:
    count, names = 0, set[str]()
    for call in read_calls(run_dir):
        count += 1
        names.update(call.labels)
    labels = sorted(names)
    rows = csv.writer(codecs.getwriter("utf-8")(sys.stdout.buffer))
    rows.writerow([*_FIELDS, *(text_cell(f"label.{name}") for name in labels)])
    for call in islice(read_calls(run_dir), count):  # A live run may have made more since.
        values = [*(getattr(call, name) for name in _FIELDS), *map(call.labels.get, labels)]
        rows.writerow(map(_csv_cell, values))
    sys.stdout.buffer.flush()


def _csv_cell(value: Any) -> object:
    if isinstance(value, str):
        return text_cell(value)
    if isinstance(value, bool):
        return json.dumps(value)
    return value.isoformat() if hasattr(value, "isoformat") else value


class _Column(NamedTuple):
    title: str
    cell: Callable[[CallRecord], object]
    """A column whose cells are all empty is left out."""
    is_number: bool = False


def _tokens(count: int) -> str:
    return f"{count:,}" if count else ""


_COLUMNS = (
    _Column("Began", lambda call: f"{call.at.astimezone():%Y-%m-%d %H:%M:%S}"),
    _Column("Seconds", lambda call: f"{call.seconds:,.2f}", is_number=True),
    _Column("Provider", lambda call: call.provider),
    _Column("Model", lambda call: call.model),
    _Column("Outcome", lambda call: call.outcome),
    _Column("Status", lambda call: call.status or "", is_number=True),
    _Column("Input", lambda call: _tokens(call.input_tokens), is_number=True),
    _Column("Cached", lambda call: _tokens(call.cached_tokens), is_number=True),
    _Column("Output", lambda call: _tokens(call.output_tokens), is_number=True),
    _Column("Reasoning", lambda call: _tokens(call.reasoning_tokens), is_number=True),
    _Column(
        "Cost",
        lambda call: "unknown" if call.cost is None else f"${call.cost:,.6f}",
        is_number=True,
    ),
    _Column("Estimated", lambda call: "yes" if call.estimated else ""),
    _Column("Request", lambda call: call.request_id or ""),
    _Column("Labels", lambda call: " ".join(map("=".join, call.labels.items()))),
)


class _Totals:
    def __init__(self) -> None:
        self.outcomes = Counter[str]()
        self._tokens = self._unpriced = 0
        self._cost = self._estimated = 0.0

    def add(self, call: CallRecord) -> None:
        self.outcomes[call.outcome] += 1
        self._tokens += call.tokens
        self._unpriced += call.cost is None
        self._cost += call.usage.cost
        self._estimated += call.usage.cost if call.estimated else 0.0

    def __str__(self) -> str:
        outcomes = ", ".join(f"{count:,} {name}" for name, count in self.outcomes.most_common())
        calls = counted(self.outcomes.total(), "call")
        parts = [f"{calls} ({outcomes})", counted(self._tokens, "token")]
        if self._cost or not self._unpriced:
            parts.append(cost_text(self._cost, self._estimated, precise_dollars))
        if self._unpriced:
            parts.append(f"{counted(self._unpriced, 'call')} at an unknown price")
        return ", ".join(parts)


def _write_table(run_dir: Path) -> None:
    totals, widths = _Totals(), dict.fromkeys(_COLUMNS, 0)
    for call in read_calls(run_dir):
        totals.add(call)
        for column, width in widths.items():
            widths[column] = max(width, cell_len(one_line(column.cell(call))))
    if not totals.outcomes:
        say(f"The run in {run_dir} has recorded no model call.")
        return
    shown = {
        column: max(len(column.title), min(width, _MAX_WIDTH))
        for column, width in widths.items()
        if width
    }
    say(_line(shown, (column.title for column in shown)), "bold")
    for call in islice(read_calls(run_dir), totals.outcomes.total()):
        print(_line(shown, (one_line(column.cell(call)) for column in shown)))
    say(f"\nTotal: {totals}", "bold")


def _line(widths: dict[_Column, int], cells: Iterable[str]) -> str:
    padded = []
    for (column, width), cell in zip(widths.items(), cells, strict=True):
        gap = " " * (width - cell_len(cell))
        padded.append(gap + cell if column.is_number else cell + gap)
    return "  ".join(padded).rstrip()
