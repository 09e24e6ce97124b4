"""Prompt evolution by GEPA (arXiv:2507.19457), as a client of the supervisor."""

from .config import EvolutionConfig
from .entry import estimate, evolve, preflight
from .estimating import Estimate
from .pool import Candidate
from .result import EvolutionResult, HeldOutTest, IterationRecord
from .task import Evaluation, Task, Trial

__all__ = [
    "Candidate",
    "Estimate",
    "Evaluation",
    "EvolutionConfig",
    "EvolutionResult",
    "HeldOutTest",
    "IterationRecord",
    "Task",
    "Trial",
    "estimate",
    "evolve",
    "preflight",
]
