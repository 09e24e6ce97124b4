"""Keeps asyncio from logging each task that a stop refused as an error."""

from __future__ import annotations

import logging
from collections.abc import Iterator

from gepa_stoppers import Stopped


class StopFilter(logging.Filter):
    """The first `Stopped` leaves a `gather`, and nobody is left to collect the others."""

    def filter(self, record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], Stopped))

    def apply(self) -> None:
        logging.getLogger("asyncio").addFilter(self)

    def undo(self) -> None:
        logging.getLogger("asyncio").removeFilter(self)


def patches(_: object) -> Iterator[StopFilter]:
    yield StopFilter()
