"""How a fact becomes a line, and a file of lines becomes facts again."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from .._errors import ConfigurationError, JournalError

Fact = dict[str, Any]
Visit = Callable[[Fact, int], None]
"""Takes a fact, and the offset of its line."""

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
"""What code that trusts a fact raises if the fact is wrong."""

_FORMAT = "gepa-stoppers-journal"
VERSION = 4
_CRC_KEY = b',"crc":"'
_LINE = b"%s" + _CRC_KEY + b'%08x"}\n'
_HEADER_START = f'{{"type":"header","format":"{_FORMAT}"'.encode()
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


class Position(NamedTuple):
    """The end of the whole lines, and the checksum that the next line continues."""

    offset: int = 0
    crc: int = 0


def header(fields: Fact) -> Fact:
    return {"type": "header", "format": _FORMAT, "version": VERSION, **fields}


def encode(fact: Fact, crc: int) -> tuple[bytes, int]:
    """Each checksum continues the last, so that a lost or moved line shows as well."""
    body = _to_json(fact).encode("ascii")[:-1]
    crc = zlib.crc32(body, crc)
    return _LINE % (body, crc), crc


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise JournalError(f"cannot read {path}: {error.strerror}") from error


def read(path: Path, visit: Visit) -> Position:
    """Pass each fact to `visit`. A last line with no line break was torn, and is left out."""
    return max(scan(path, visit), default=Position())


def scan(path: Path, visit: Visit) -> Iterator[Position]:
    """`read`, with a pause after each line."""
    end = Position()
    with opened(path) as file:
        for number, line in enumerate(file, 1):
            if number == 1 and not _HEADER_START.startswith(line[: len(_HEADER_START)]):
                raise JournalError(f"{path}, line 1: this is not a journal's header")
            if not line.endswith(b"\n"):
                break
            yield (end := _read_line(line, end, visit, path, number))


def read_header(path: Path) -> Fact | None:
    """None unless the journal has begun."""
    facts: list[Fact] = []
    if os.path.exists(path):
        next(scan(path, lambda fact, _: facts.append(fact)), None)
    return facts[0] if facts else None


def read_at(file: BinaryIO, offset: int) -> Fact:
    """A line that has been written or checked already."""
    file.seek(offset)
    fact: Fact = json.loads(file.readline())
    return fact


def _read_line(line: bytes, start: Position, visit: Visit, path: Path, number: int) -> Position:
    body, _, written = line.rstrip(b"\r\n").rpartition(_CRC_KEY)
    crc = zlib.crc32(body, start.crc)
    try:
        fact = json.loads(line)
        if number == 1 and fact["version"] > VERSION:
            raise JournalError(
                f"{path} has format version {fact['version']}, and this release reads up to "
                f"{VERSION}. Upgrade gepa-stoppers to open it."
            )
        if number == 1 and "kind" not in fact:  # Versions 1 and 3 left the defaults out.
            fact = {"kind": "evolution", "search": "gepa"} | fact
        if written != b'%08x"}' % crc:
            raise ValueError("checksum")
        visit(fact, start.offset)
    except ConfigurationError:  # A sound line, which `visit` refuses.
        raise
    except MALFORMED as error:
        raise JournalError(
            f"{path}, line {number} is damaged. Nothing was changed. To carry on from before it, "
            f"copy the first {number - 1} lines to a new run_dir."
        ) from error
    return Position(start.offset + len(line), crc)
