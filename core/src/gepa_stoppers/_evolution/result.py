from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from .._errors import ConfigurationError
from .._policy.options import configuration_error
from .._results import Record, Result
from .task import Trial

FORMAT_VERSION = 3

SkipReason = Literal[
    "empty_proposal",
    "reflection_timeout",
    "reflection_error",
    "proposal_rejected",
    "duplicate",
    "minibatch_rejected",
    "minibatch_perfect",
    "validation_deferred",
    "validation_partial",
    "validation_abandoned",
]


@dataclass(frozen=True, kw_only=True)
class IterationRecord(Record):
    """One finished iteration of an evolution."""

    accepted: bool = False
    score: float = 0.0
    component_text: str = ""
    evolved_component: str | None = None
    """None for a merge."""
    parent_ids: tuple[str, ...] = ()
    skip_reason: SkipReason | None = None
    """Why no candidate was scored on the whole valset."""
    rejection_reason: str | None = None
    """What the validator said, or the error that reflection raised."""
    rows_evaluated: int = 0
    """How many rows `score` was measured on in this iteration."""
    failed_evaluations: int = 0


@dataclass(frozen=True, kw_only=True)
class HeldOutTest:
    """How the seed and the best did on the same examples, which the search never saw."""

    seed_score: float
    best_score: float
    gain: float
    low: float
    high: float
    """With `low`, a paired 95% interval for the gain."""
    examples: int
    failed: int = 0
    """How many of them failed for either text, and so have `failure_score` there."""
    unfinished: int = 0
    """How many more there are, which a limit left without both scores."""
    left_out: int = 0
    """How many of the testset were not used, since they are in the trainset or the valset."""


@dataclass(frozen=True)
class RecordedExample:
    """A trial is None if it has not been made. Its `example` is `fields`. All texts are clipped."""

    set: Literal["valset", "testset"]
    fields: dict[str, str]
    seed: Trial | None
    best: Trial | None


@dataclass(frozen=True, kw_only=True)
class EvolutionResult(Result):
    """The best candidate, and how the run came to it. Scores are None if the baseline was cut."""

    original_score: float | None = None
    evolved_components: dict[str, str] = field(default_factory=dict)
    failed_evaluations: int = 0
    """Over the whole run, with the baseline and any iteration that was cut short."""
    last_failure: str | None = None
    """The error of one of the last of those."""
    iteration_history: tuple[IterationRecord, ...] = field(default=(), repr=False)
    test: HeldOutTest | None = None
    test_skipped: str | None = None
    """Why a run with a testset has no `test`."""
    examples: tuple[RecordedExample, ...] = field(default=(), repr=False, compare=False)
    """The validation and test examples, unless `keep_examples` was off."""
    original_components: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    """The seed. Like `examples`, it is left out of `to_dict`."""

    @property
    def improvement(self) -> float | None:
        if self.final_score is None or self.original_score is None:
            return None
        return self.final_score - self.original_score

    @property
    def improved(self) -> bool:
        return (self.improvement or 0) > 0

    def show_diff(self, original_components: Mapping[str, str] | None = None) -> str:
        """A unified diff of each component, from the seed's text or the one that is given."""
        if not (originals := original_components or self.original_components):
            raise ValueError("this result does not have its seed, so give original_components")
        return "\n".join(
            line
            for name, text in self.evolved_components.items()
            for line in difflib.unified_diff(
                originals.get(name, "").splitlines(),
                text.splitlines(),
                f"original/{name}",
                f"evolved/{name}",
                lineterm="",
            )
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, which `from_dict` of this and every later release reads."""
        return {
            "format_version": FORMAT_VERSION,
            **{each.name: getattr(self, each.name) for each in fields(self) if each.compare},
            "improvement": self.improvement,
            "stop_reason": self.stop_reason.value,
            "stopped_by": [dict(vars(cause)) for cause in self.stopped_by],
            "evolved_components": dict(self.evolved_components),
            "iteration_history": [
                {**vars(record), "parent_ids": list(record.parent_ids)}
                for record in self.iteration_history
            ],
            "test": self.test and dict(vars(self.test)),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> EvolutionResult:
        version = data.get("format_version", FORMAT_VERSION)
        if not isinstance(version, int) or version > FORMAT_VERSION:
            raise ConfigurationError(
                f"this result has format version {version!r}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade gepa-stoppers to open it."
            )
        try:
            return TypeAdapter(cls).validate_python(dict(data))
        except ValidationError as error:
            raise configuration_error("result", error) from None
