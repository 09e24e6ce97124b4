"""Prompt evolution by GEPA (arXiv:2507.19457), as a client of the supervisor."""

from .config import EvolutionConfig
from .entry import estimate, evolve, preflight, scored_pairs
from .estimating import Estimate
from .interval import Gain, compare
from .pool import Candidate
from .result import EvolutionResult, HeldOutTest, IterationRecord, RecordedExample
from .scored import ScoredPair
from .task import Evaluation, Task, Trial, as_evaluation

__all__ = [
    "Candidate",
    "Estimate",
    "Evaluation",
    "EvolutionConfig",
    "EvolutionResult",
    "Gain",
    "HeldOutTest",
    "IterationRecord",
    "RecordedExample",
    "ScoredPair",
    "Task",
    "Trial",
    "as_evaluation",
    "compare",
    "estimate",
    "evolve",
    "preflight",
    "scored_pairs",
]
