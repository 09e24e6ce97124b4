import pytest

from gepa_stoppers import Stopper


class Watcher:
    def __init__(self):
        self.runs, self.records, self.states, self.results = [], [], [], []

    def on_run_start(self, run):
        self.runs.append(run)

    def on_iteration(self, record, state):
        self.records.append(record)
        self.states.append(state)

    def on_run_end(self, result):
        self.results.append(result)


class SharedBudget(Stopper):
    """Evaluations that several runs draw on."""

    live = True

    def __init__(self, left):
        self.left = left

    def __call__(self, state):
        return False

    async def claim(self, usage):
        granted = usage.evaluations <= self.left
        self.left -= usage.evaluations if granted else 0
        return granted


def names(stopped):
    return [cause.name for cause in stopped.stopped_by]


def assert_billed(result, provider):
    assert (result.total_tokens, result.cost) == (provider.tokens, pytest.approx(provider.cost))


def share_used(policy, provider):
    """Of a policy's one limit, by the provider's own bill."""
    ((name, limit),) = policy.items()
    return {"max_tokens": provider.tokens, "max_cost": provider.cost}[name] / limit
