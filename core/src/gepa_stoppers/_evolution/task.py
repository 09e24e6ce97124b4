"""What a user gives the engine to evolve."""

from __future__ import annotations

import json
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from .._errors import ConfigurationError
from .._json import nearest_json
from .._policy.house import call_hook
from .._policy.options import accepts
from .._policy.registry import Registry


class Failure(ValueError):
    """A failed evaluation whose message is already the feedback to give."""


@dataclass(frozen=True)
class Evaluation:
    """A score, with what the proposer may learn from it and what it cost.

    `tokens` and `cost` are added to whatever the evaluation reported as it ran.
    """

    score: float
    output: Any = None
    feedback: str | None = None
    trace: Any = None
    tokens: int | None = None
    cost: float | None = None


@dataclass(frozen=True)
class Trial:
    """How a candidate did on one example. `trace` is always in its JSON form."""

    example: Any
    score: float
    output: Any = None
    feedback: str | None = None
    trace: Any = None
    failed: bool = field(default=False, repr=False)
    """Whether the evaluation raised, so that `score` is the `failure_score`."""


Score = float | tuple[float, Any] | Evaluation
Evaluate = Callable[[dict[str, str], Any], Score | Awaitable[Score]]
Propose = Callable[[str, dict[str, str], list[Trial]], str | Awaitable[str]]


class TaskLike(Protocol):
    @property
    def components(self) -> Mapping[str, str]: ...
    @property
    def evaluate(self) -> Evaluate: ...
    @property
    def propose(self) -> Propose: ...


@dataclass(frozen=True)
class Task:
    """Texts to evolve, a way to score them, and a way to improve one. Both may be sync or async."""

    components: Mapping[str, str]
    evaluate: Evaluate
    """`(candidate, example)` gives a score, a score and its feedback, or an `Evaluation`."""
    propose: Propose
    """`(component, candidate, trials)` gives the component's new text."""
    depends_on: Mapping[str, object] | None = None
    """What the scores depend on, such as a model's name. A resume that changes it is refused."""

    def __post_init__(self) -> None:
        check_task(self)


def as_evaluation(answer: object) -> Evaluation:
    """What an `evaluate` gave, in full. Raises ValueError unless its score is a finite number."""
    if isinstance(answer, tuple) and len(answer) == 2:
        score, side_info = answer
        is_text = isinstance(side_info, str | None)
        text = side_info if is_text else json.dumps(nearest_json(side_info), ensure_ascii=False)
        answer = Evaluation(score, feedback=text)
    given: Any = answer.score if isinstance(answer, Evaluation) else answer
    try:
        is_finite = math.isfinite(given)
    except TypeError:
        raise Failure(f"the score should be a number, not {type(given).__name__}") from None
    if not is_finite:
        raise Failure(f"the score should be finite, not {given}")
    if isinstance(answer, Evaluation):
        return replace(answer, score=float(given))
    return Evaluation(float(given))


def check_task(task: object, plugins: Iterable[object] = ()) -> None:
    if not (hasattr(task, "components") and hasattr(task, "propose")):
        for _, hook in Registry(plugins).implementations("task_hint", outermost=True):
            if hint := call_hook(hook, task=task):
                raise ConfigurationError(f"task: {hint}")
    if isinstance(task, type):
        raise ConfigurationError(f"task: {task.__name__} is a class. Give an instance.")
    components = getattr(task, "components", None)
    if not (
        isinstance(components, Mapping)
        and components
        and all(isinstance(part, str) for pair in components.items() for part in pair)
    ):
        raise ConfigurationError("task: components should map one or more names to their texts")
    for name, arguments in (
        ("evaluate", ("candidate", "example")),
        ("propose", ("component", "candidate", "trials")),
    ):
        function = getattr(task, name, None)
        if not (callable(function) and accepts(function, len(arguments))):
            raise ConfigurationError(f"task: {name} should be a function of {', '.join(arguments)}")
