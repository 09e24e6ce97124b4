"""What every bridge has: a policy that its host can serve, and a session for each run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import ClassVar, Generic, TypeVar

from gepa_stoppers import (
    AsyncRun,
    ConfigurationError,
    Need,
    Result,
    StopCause,
    Stopped,
    StopReason,
    Supervisor,
    SyncRun,
    build_observers,
    build_policy,
)

from ._meter import HostMeter, Prices

RunT = TypeVar("RunT", bound=SyncRun | AsyncRun)


class BaseBridge:
    _kind: ClassVar[str]
    _supplies: ClassVar[tuple[Need, ...]]

    def __init__(
        self,
        policy: object,
        *,
        prices: Prices | None = None,
        observers: object = None,
        plugins: Iterable[object] = (),
    ) -> None:
        self.result: Result | None = None
        """Why the last run to end did so, and what it spent."""
        self._policy = policy
        self._meter = HostMeter(prices, "Bridge")
        self._observers = observers
        self._plugins = [plugins] if isinstance(plugins, str) else list(plugins)
        # Each run builds its own objects. These are for the errors, before anything is spent.
        self._checked = build_policy(policy, plugins=self._plugins)
        self._checked.require(self._supplies, f"this {self._kind}")
        if observers is not None:
            build_observers(observers, plugins=self._plugins)

    @property
    def stopped_by(self) -> tuple[StopCause, ...]:
        """The stoppers that fired in the last run to end."""
        return self.result.stopped_by if self.result else ()

    def _supervisor(self) -> Supervisor:
        def summarize(result: Result) -> Result:
            self.result = result
            return result

        return Supervisor(
            self._policy,
            observers=self._observers,
            plugins=self._plugins,
            supplies=self._supplies,
            kind=self._kind,
            summarize=summarize,
            counts_calls_as=None,
        )

    def _outside_block(self) -> ConfigurationError:
        return ConfigurationError(
            f"the {self._kind} should be inside `with Bridge(...) as stop:`, "
            "which is how the policy learns when it starts and ends"
        )


class Session(Generic[RunT]):
    """One run of a host framework under the supervisor.

    No stop or error of ours is raised through the host, which would lose its result or swallow the
    error. The host is told to stop in its own way, and the error is raised once it has returned.
    """

    run: RunT

    def __init__(self) -> None:
        self.halted = False
        """Whether the host has been told to stop."""
        self._held: BaseException | None = None

    @property
    def reason(self) -> str:
        if isinstance(self._held, Exception):
            return "an error"
        if not self.run.poll():
            return "an enclosing run"
        # A run that is stopping, though no stopper has fired, has one that raised.
        return "; ".join(map(str, self.run.stopped_by)) or "an error"

    @property
    def stop_message(self) -> str:
        return f"Stopped by {self.reason}"

    @contextmanager
    def holding(self, errors: type[Exception] | tuple[()] = Exception) -> Iterator[None]:
        """Keep a stop, or one of `errors`, until the host has returned."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, (Stopped, errors)):
                raise
            self.halted = True
            if not isinstance(self._held, Exception):
                self._held = error

    def conclude(self) -> None:
        """Call inside the supervisor's block, once the host has returned."""
        if self._held is not None:
            raise self._held
        if not self.halted:
            self.run.finish(StopReason.COMPLETED, f"the {self.run.kind} ended by itself")
