"""Prompt evolution by GEPA (arXiv:2507.19457), as a client of the supervisor."""

from .api import estimate, evolve, preflight, scored_pairs
from .config import EvolutionConfig
from .estimating import Estimate
from .examples import ScoredPair
from .pool import Candidate
from .result import EvolutionResult, HeldOutTest, IterationRecord, RecordedExample
from .task import Evaluation, Task, Trial, as_evaluation
from .testset import Gain, compare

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
