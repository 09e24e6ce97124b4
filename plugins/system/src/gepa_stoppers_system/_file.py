from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Annotated

from pydantic import Field

from gepa_stoppers import ConfigurationError, Grace, Stopper, StopperState, validated


class FileStopper(Stopper):
    """Stop when a file exists."""

    live = True
    reentrant = True

    @validated
    def __init__(
        self,
        stop_file_path: Annotated[Path, Field(alias="path", description="The file to look for.")],
        remove_on_stop: Annotated[
            bool, Field(description="Delete the file once it is seen.")
        ] = False,
        *,
        grace: Grace = 5.0,
        interrupts: Annotated[
            bool, Field(description="Whether the run should be resumed, as after a preStop hook.")
        ] = True,
    ) -> None:
        self.stop_file_path = stop_file_path.expanduser()
        self.remove_on_stop = remove_on_stop
        self.grace = grace
        self.interrupts = interrupts
        self._runs = 0
        self._consumed = False
        self._lock = threading.Lock()

    def setup(self) -> None:
        if os.path.isdir(self.stop_file_path):
            raise ConfigurationError(f"{self.stop_file_path} is a folder, not a stop file")
        with self._lock:
            self._consumed = self._consumed and self._runs > 0
            self._runs += 1

    def cleanup(self) -> None:
        with self._lock:
            self._runs = max(0, self._runs - 1)
            self._consumed = self._consumed and self._runs > 0

    def __call__(self, state: StopperState) -> bool:
        if self._consumed:
            return True
        if not os.access(self.stop_file_path, os.F_OK):
            return False
        if self.remove_on_stop:
            self._consumed = self._runs > 0  # Called by hand, there is no run to remember it for.
            self.remove_stop_file()
        return True

    def explain(self, state: StopperState) -> str:
        found = self._consumed or os.access(self.stop_file_path, os.F_OK)
        return f"{'found' if found else 'watching for'} {self.stop_file_path}"

    def remove_stop_file(self) -> None:
        """Delete the file, if it is there."""
        self.stop_file_path.unlink(missing_ok=True)
