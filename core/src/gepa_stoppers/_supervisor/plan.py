"""Everything about a run that is settled, and checked, before it starts."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

from .._errors import ConfigurationError
from .._journal.folder import RunFolder
from .._json import fingerprint
from .._policy.builder import PolicyBuilder
from .._policy.house import House, call_hook, load_house, should_stop_hooks, without_unsupplied
from .._policy.leaf import NamedStopper
from .._policy.observers import CALL_EVENTS, Hook, observers_hooks, plugins_hooks, stoppers_hooks
from .._policy.registry import Registry
from .._policy.tree import Policy
from .._protocol import Need
from .._results import Result
from .active import CallUnit
from .context import NOWHERE, Frame, enclosing_frame
from .payer import calls_are_counted, is_after_a_limit, is_main_flow, with_labels
from .rules import Rules
from .run_dir import Identity, OpenRunDir, open_run_dir
from .shared_budgets import ChargedElsewhere

rules_being_checked: ContextVar[list[Rules]] = ContextVar("gepa_stoppers.rules_being_checked")
"""Lets a task's checks and estimates see the prices of a run that has yet to start."""


@dataclass(frozen=True)
class Plan:
    kind: str
    supplies: Collection[Need]
    policy: Policy
    """The loop's own, with the house's."""
    lenient: frozenset[NamedStopper]
    """The house limits that only warn when the loop cannot feed them."""
    warnings: Sequence[str]
    hooks: Sequence[Hook]
    call_hooks: Sequence[Hook]
    """The house's come first, and then the run's own."""
    rules: Rules
    charged_elsewhere: ChargedElsewhere
    labels: Mapping[str, str]
    counts_calls_as: CallUnit
    reads_traffic: bool
    """Whether its stoppers get their tool calls from the requests to models."""
    is_main_flow: bool
    is_after_a_limit: bool
    summarize: Callable[[Result], Result]
    outside: Frame
    run_dir: RunFolder | OpenRunDir | None
    digests: Mapping[str, str]

    def opened_run_dir(self) -> AbstractContextManager[OpenRunDir | None]:
        if isinstance(self.run_dir, RunFolder):
            return open_run_dir(self.run_dir, Identity({"kind": self.kind}, self.digests))
        return nullcontext(self.run_dir)


def make_plan(
    policy: object,
    observers: object,
    plugins: Iterable[object],
    supplies: Collection[Need] | None,
    kind: str,
    summarize: Callable[[Result], Result] = lambda result: result,
    run_dir: object = None,
    depends_on: object = None,
    labels: object = None,
    counts_calls_as: CallUnit = "evaluation",
) -> Plan:
    outside, registry = enclosing_frame(), Registry(plugins)
    outermost = outside == NOWHERE
    reads_traffic = calls_are_counted.get() if supplies is None else False
    supplies = ("score", "tokens", "cost") if supplies is None else supplies
    reads_traffic |= counts_calls_as == "iteration" and "tool_calls" not in supplies
    supplies = (*supplies, "tool_calls") if reads_traffic else supplies
    own = PolicyBuilder(registry).build(policy)
    house = load_house(kind, registry, outermost=outermost)
    limits = house.policy if house.strict else without_unsupplied(house.policy, supplies)
    kept = limits.children if isinstance(limits, Policy) else ()
    tree = Policy("any", (*own.children, *should_stop_hooks(registry, outermost=outermost), *kept))
    tree.require(supplies, f"this {kind}")
    warnings = [
        f"{leaf.name} needs {' and '.join(sorted(missing))}, which this {kind} does not supply, "
        "so that limit does not apply here"
        for leaf in house.policy.leaves
        if (missing := leaf.needs.difference(supplies))
    ]
    own_observers = observers_hooks(observers, registry)
    given_plugins = plugins_hooks(registry, always_on=False)
    house_hooks = _hooks_of(house, registry) if outermost else []
    of_the_house = [*house_hooks, *stoppers_hooks(Policy("any", kept).leaves)]
    house_settings = house.policy.settings
    if outside.collector is not None and not outside.admissions:
        # The run is in another process. It hears of these calls, but too late to refuse or price.
        house = load_house(kind, registry, outermost=True)
        of_the_house = [*_hooks_of(house, registry), *stoppers_hooks(house.policy.leaves)]
        of_the_house = [each for each in of_the_house if each.event != "on_call"]
        house_settings = house.policy.settings
    call_hooks = [*of_the_house, *own_observers, *given_plugins, *stoppers_hooks(own.leaves)]
    return Plan(
        kind=kind,
        supplies=supplies,
        policy=tree,
        lenient=frozenset(() if house.strict else house.policy.leaves),
        warnings=warnings,
        hooks=[*own_observers, *house_hooks, *given_plugins],
        call_hooks=[each for each in call_hooks if each.event in CALL_EVENTS],
        rules=Rules(
            own.settings,
            house_settings,
            [each for each in call_hooks if each.event == "model_price"],
        ),
        charged_elsewhere=partial(_charged_elsewhere, registry),
        labels=with_labels(labels),
        counts_calls_as=counts_calls_as,
        reads_traffic=reads_traffic,
        is_main_flow=is_main_flow(),
        is_after_a_limit=is_after_a_limit(),
        summarize=summarize,
        outside=outside,
        run_dir=_checked_run_dir(run_dir),
        digests={} if run_dir is None else digests_of(depends_on),
    )


def _hooks_of(house: House, registry: Registry) -> list[Hook]:
    return [*observers_hooks(house.observers, registry), *plugins_hooks(registry, always_on=True)]


def _charged_elsewhere(registry: Registry, budget_id: str, url: str | None) -> str | None:
    hooks = registry.implementations("charged_elsewhere", outermost=True)
    answers = (call_hook(hook, budget_id=budget_id, url=url) for _, hook in hooks)
    return next((str(each) for each in answers if each), None)


def digests_of(depends_on: object) -> dict[str, str]:
    if not isinstance(depends_on, Mapping | None):
        raise ConfigurationError(
            f"depends_on should map names to values, not be a {type(depends_on).__name__}"
        )
    return {str(name): fingerprint(value) for name, value in (depends_on or {}).items()}


def _checked_run_dir(run_dir: object) -> RunFolder | OpenRunDir | None:
    if isinstance(run_dir, OpenRunDir | None):
        return run_dir
    if not isinstance(run_dir, str | os.PathLike) or run_dir == "":
        raise ConfigurationError(f"run_dir should be the path of a folder, not {run_dir!r}")
    return RunFolder(run_dir)
