"""Stop a run from outside: with a file, or with a signal."""

from ._file import FileStopper
from ._signal import SignalStopper

__all__ = ["FileStopper", "SignalStopper"]
