"""What can be done with any kind of run from its journal alone."""

from .calls import read_calls
from .examples import RecordedExample
from .reading import RecordedRun, read_run
from .replaying import Replay, replay

__all__ = ["RecordedExample", "RecordedRun", "Replay", "read_calls", "read_run", "replay"]
