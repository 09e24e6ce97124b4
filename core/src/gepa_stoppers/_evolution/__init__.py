"""Prompt evolution by GEPA (arXiv:2507.19457), as a client of the supervisor."""

from .config import EvolutionConfig
from .entry import evolve, preflight
from .pool import Candidate
from .result import EvolutionResult, IterationRecord
from .task import Evaluation, Task, Trial

__all__ = [
    "Candidate",
    "Evaluation",
    "EvolutionConfig",
    "EvolutionResult",
    "IterationRecord",
    "Task",
    "Trial",
    "evolve",
    "preflight",
]
