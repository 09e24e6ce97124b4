from __future__ import annotations

import logging

_log = logging.getLogger("gepa_stoppers.llm")


class Warnings:
    """What is true of one call to a model tends to be true of thousands."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def once(self, topic: str, message: str) -> None:
        if topic not in self._given:
            self._given.add(topic)
            _log.warning("%s", message)
