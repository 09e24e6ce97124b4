"""Everything about a run that is settled, and checked, before it starts."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

from .._errors import ConfigurationError
from .._json import fingerprints
from .._policy.builder import PolicyBuilder
from .._policy.house import House, call_hook, load_house, should_stop_hooks, without_unsupplied
from .._policy.observers import CALL_EVENTS, Hook, observers_hooks, plugins_hooks, stoppers_hooks
from .._policy.registry import Registry
from .._policy.tree import Policy
from .._protocol import Need
from .._results import Result
from .context import NOWHERE, RunContext, enclosing_context, setting
from .payer import calls_are_counted, is_after_a_limit, is_main_flow, with_labels
from .resume import RunDir
from .setup import CallUnit, Rules, Setup

rules_being_checked: ContextVar[Sequence[Rules]] = ContextVar("gepa_stoppers.rules", default=())


@dataclass(frozen=True)
class Plan:
    setup: Setup
    supplies: Collection[Need]
    policy: Policy
    """The loop's own, with the house's."""
    warnings: Sequence[str]
    hooks: Sequence[Hook]
    call_hooks: Sequence[Hook]
    """The house's come first, and then the run's own."""
    summarize: Callable[[Result], Result]
    outside: RunContext
    run_dir: RunDir | None
    digests: Mapping[str, str]

    @property
    def needs(self) -> frozenset[Need]:
        """What the policy reads, and any tokens and cost that enclosing runs limit."""
        return self.policy.needs.union(*(run.limited_spend for run in self.outside.runs))

    def in_force(self) -> AbstractContextManager[None]:
        """In this block, a task's checks and estimates see the prices that the run would have."""
        return setting(rules_being_checked, [self.setup.rules])

    def opened_run_dir(self) -> AbstractContextManager[RunDir | None]:
        if self.run_dir is None or self.run_dir._journal is not None:
            return nullcontext(self.run_dir)
        return self.run_dir.opened({"kind": self.setup.kind}, self.digests)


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
    has_last_work: bool = False,
) -> Plan:
    outside, registry = enclosing_context(), Registry(plugins)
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
    if outside.collector is not None and not outside.runs:
        # The run is in another process. It hears of these calls, but too late to refuse or price.
        house = load_house(kind, registry, outermost=True)
        of_the_house = [*_hooks_of(house, registry), *stoppers_hooks(house.policy.leaves)]
        of_the_house = [each for each in of_the_house if each.event != "on_call"]
        house_settings = house.policy.settings
    call_hooks = [*of_the_house, *own_observers, *given_plugins, *stoppers_hooks(own.leaves)]
    price_hooks = [each for each in call_hooks if each.event == "model_price"]
    return Plan(
        setup=Setup(
            kind=kind,
            labels=with_labels(labels),
            lenient=frozenset(() if house.strict else house.policy.leaves),
            rules=Rules(own.settings, house_settings, price_hooks),
            charged_elsewhere=partial(_charged_elsewhere, registry),
            counts_calls_as=counts_calls_as,
            sees_calls=calls_are_counted.get() or counts_calls_as == "iteration",
            reads_traffic=reads_traffic,
            has_last_work=has_last_work,
            is_main_flow=is_main_flow(),
            is_after_a_limit=is_after_a_limit(),
        ),
        supplies=supplies,
        policy=tree,
        warnings=warnings,
        hooks=[*own_observers, *house_hooks, *given_plugins],
        call_hooks=[each for each in call_hooks if each.event in CALL_EVENTS],
        summarize=summarize,
        outside=outside,
        run_dir=_checked_run_dir(run_dir),
        digests={} if run_dir is None else fingerprints(depends_on),
    )


def _hooks_of(house: House, registry: Registry) -> list[Hook]:
    return [*observers_hooks(house.observers, registry), *plugins_hooks(registry, always_on=True)]


def _charged_elsewhere(registry: Registry, budget_id: str, url: str | None) -> str | None:
    hooks = registry.implementations("charged_elsewhere", outermost=True)
    answers = (call_hook(hook, budget_id=budget_id, url=url) for _, hook in hooks)
    return next((str(each) for each in answers if each), None)


def _checked_run_dir(run_dir: object) -> RunDir | None:
    if isinstance(run_dir, RunDir | None):
        return run_dir
    if not isinstance(run_dir, str | os.PathLike) or run_dir == "":
        raise ConfigurationError(f"run_dir should be the path of a folder, not {run_dir!r}")
    return RunDir(run_dir)
