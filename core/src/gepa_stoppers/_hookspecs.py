"""The hooks that a plugin module may implement with `@hookimpl`.

An implementation takes only the arguments that it wants. From `should_stop` on, they may be async.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from ._calls import CallRecord, CallRequest
    from ._protocol import StopperState
    from ._results import Record, Result

PROJECT = "gepa_stoppers"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def register_stoppers(register: Callable[[str, Callable[..., object]], None]) -> None:
    """Call `register(name, factory)` for each stopper that policies may name."""


@hookspec
def register_observers(register: Callable[[str, Callable[..., object]], None]) -> None:
    """Call `register(name, factory)` for each observer that runs may name."""


@hookspec
def house_policy(kind: str) -> object:
    """Limits for every outermost run of this kind of loop: any policy, or None."""


@hookspec
def model_price(provider: str, model: str) -> Mapping[str, float] | None:
    """US dollars per million tokens, as `{"input": 1, "output": 4}`. None leaves it to the next."""


@hookspec
def charged_elsewhere(budget_id: str, url: str | None) -> str | None:
    """Name whatever else charges this shared budget for a call to `url`, so that this run does not.

    `url` is None for work that is not known to be a call.
    """


@hookspec
def task_hint(task: object) -> str | None:
    """For an object that was given as a task and is none: what to write instead, if it is yours."""


@hookspec
def should_stop(state: StopperState) -> bool | None:
    """A boundary stopper that joins every run's policy."""


@hookspec
def on_run_start(run: Any) -> None:
    """The stoppers are set up, and nothing has been spent in this attempt. `run` is a `Run`."""


@hookspec
def before_call(request: CallRequest) -> None:
    """A model is about to be called. This may wait, and may raise `CallRefused`."""


@hookspec
def on_call(call: CallRecord, run: Any) -> None:
    """A call has ended, in any way."""


@hookspec
def on_iteration(record: Record, candidate_id: str | None, state: StopperState, run: Any) -> None:
    """An iteration was recorded, and the stoppers are about to be asked."""


@hookspec
def on_run_end(result: Result, run: Any) -> None:
    """The run ended, in any way. This hook gets five seconds."""
