"""What every bridge has: a policy that its host can serve, and the result of the last run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar

from gepa_stoppers import (
    ConfigurationError,
    Need,
    Result,
    StopCause,
    Supervisor,
    build_observers,
    build_policy,
)

from ._meter import HostMeter, Prices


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
