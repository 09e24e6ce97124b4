"""What every bridge has: a policy that its host can serve, and the result of the last run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, ClassVar

from gepa_stoppers import (
    ConfigurationError,
    Metering,
    Need,
    Result,
    StopCause,
    Supervisor,
    build_observers,
    build_policy,
)

from ._session import SPEND, Session


class BaseBridge:
    _kind: ClassVar[str]
    _supplies: ClassVar[tuple[Need, ...]]
    """What the host itself can show stoppers."""

    def __init__(
        self, policy: object, *, observers: object = None, plugins: Iterable[object] = ()
    ) -> None:
        self.result: Result | None = None
        """Why the last run to end did so, and what it spent."""
        self._policy = policy
        self._observers = observers
        self._plugins = [plugins] if isinstance(plugins, str) else list(plugins)
        # Each run builds its own objects. These are for the errors, before anything is spent.
        self._checked = build_policy(policy, plugins=self._plugins)
        self._checked.require(self._supplied(), f"this {self._kind}")
        if observers is not None:
            build_observers(observers, plugins=self._plugins)

    @property
    def stopped_by(self) -> tuple[StopCause, ...]:
        """The stoppers that fired in the last run to end."""
        return self.result.stopped_by if self.result else ()

    def _supplied(self) -> frozenset[Need]:
        """A meter supplies what the host cannot. Without one, a limit on that is an error."""
        if Metering.is_active():
            return SPEND.union(self._supplies)
        for leaf in self._checked.leaves:
            if missing := (leaf.needs & SPEND).difference(self._supplies):
                raise ConfigurationError(
                    f"{leaf.name} needs {' and '.join(sorted(missing))}, which this {self._kind} "
                    "does not supply, so it could never fire. To have its model calls counted, "
                    "make and use the bridge inside `with gepa_stoppers_meter.meter():`."
                )
        return frozenset(self._supplies)

    def _supervisor(self, session: Session[Any]) -> Supervisor:
        def summarize(result: Result) -> Result:
            self.result = result = session.summarize(result)
            return result

        return Supervisor(
            self._policy,
            observers=self._observers,
            plugins=self._plugins,
            supplies=self._supplied(),
            kind=self._kind,
            summarize=summarize,
        )

    def _outside_block(self) -> ConfigurationError:
        return ConfigurationError(
            f"the {self._kind} should be inside `with Bridge(...) as stop:`, "
            "which is how the policy learns when it starts and ends"
        )
