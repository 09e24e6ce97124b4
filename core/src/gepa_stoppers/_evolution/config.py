from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .._errors import ConfigurationError
from .._policy.builder import build_policy
from .._policy.observers import build_observers
from .._policy.option_types import Count, Duration, Integer, Number
from .._policy.options import accepts, configuration_error, suggest


class EvolutionConfig(BaseModel):
    """How an evolution runs and ends. docs/evolution.md describes each setting."""

    model_config = ConfigDict(
        extra="forbid", arbitrary_types_allowed=True, validate_assignment=True, defer_build=True
    )

    search: Literal["gepa", "adaptive"] = "adaptive"
    max_iterations: Annotated[Integer, Field(ge=0)] | None = None
    patience: Annotated[Integer, Field(ge=0)] | None = None
    min_improvement_threshold: Annotated[Number, Field(ge=0)] = 0.0
    stop_callbacks: Any = Field(default=None, repr=False)  # Options may hold passwords.
    on_iteration: Callable[[Any, Any], object] | None = None
    observers: Any = Field(default=None, repr=False)
    plugins: list[Any] = Field(default_factory=list)
    proposal_validator: Callable[[str, str], str | Awaitable[str | None] | None] | None = None
    reflection_minibatch_size: Count | None = 3
    candidate_selector: Literal["pareto", "current_best"] = "pareto"
    use_merge: bool = False
    max_concurrent_evals: Count = 5
    reflection_timeout_seconds: Duration | None = None
    seed: Integer = 0
    failure_score: Number = 0.0
    perfect_score: Number | None = None
    run_dir: Path | None = None
    keep_examples: bool = True
    executor: Executor | None = None

    def __init__(self, /, **settings: Any) -> None:
        with _as_configuration_error():
            super().__init__(**settings)
        self._check_callbacks()

    def __setattr__(self, name: str, value: Any) -> None:
        with _as_configuration_error():
            super().__setattr__(name, value)

    @classmethod
    def model_validate(cls, obj: Any, **options: Any) -> Self:
        with _as_configuration_error():
            return super().model_validate(obj, **options)

    @classmethod
    def model_validate_json(cls, json_data: str | bytes | bytearray, **options: Any) -> Self:
        with _as_configuration_error():
            return super().model_validate_json(json_data, **options)

    def _check_callbacks(self) -> None:
        for name, arguments in (
            ("on_iteration", "record, candidate_id"),
            ("proposal_validator", "component, text"),
        ):
            if (function := getattr(self, name)) and not accepts(function, 2):
                raise ConfigurationError(f"{name}: should be a function of {arguments}")
        if self.stop_callbacks is not None:
            build_policy(self.stop_callbacks, plugins=self.plugins)
        if self.observers is not None:
            build_observers(self.observers, plugins=self.plugins)


@contextmanager
def _as_configuration_error() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        for problem in error.errors():
            if isinstance(cause := problem.get("ctx", {}).get("error"), ConfigurationError):
                raise cause from None
            if problem["type"] in ("extra_forbidden", "no_such_attribute"):
                name = problem["loc"][0]
                hint = suggest(name, EvolutionConfig.model_fields)
                raise ConfigurationError(f"evolution: unknown setting {name!r}. {hint}") from None
        raise configuration_error("evolution", error) from None
