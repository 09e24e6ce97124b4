"""What can be done with any kind of run from its journal alone."""

from .calls import read_calls
from .reading import RecordedRun, read_run
from .replaying import Replay, replay
from .spending import Stage

__all__ = ["RecordedRun", "Replay", "Stage", "read_calls", "read_run", "replay"]
