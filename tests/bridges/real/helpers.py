import threading

import pytest

from gepa_stoppers import CallRefused, Stopper

_numbering = threading.Lock()


class Watcher:
    def __init__(self):
        self.runs, self.records, self.states, self.results = [], [], [], []
        self.calls = []

    def on_call(self, call):
        self.calls.append(call)

    def on_run_start(self, run):
        self.runs.append(run)

    def on_iteration(self, record, state):
        self.records.append(record)
        self.states.append(state)

    def on_run_end(self, result):
        self.results.append(result)


class HouseRules:
    """A house file makes its own instance, so a test sets these on the class."""

    requests: list
    calls: list
    refused: list
    """The numbers of the requests to refuse, from 1."""

    def before_call(self, request):
        with _numbering:
            self.requests.append(request)
            if len(self.requests) in self.refused:
                raise CallRefused("not approved")

    def on_call(self, call):
        self.calls.append(call)

    def model_price(self, provider, model):
        return {"input": 1000, "output": 1000}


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


class SharedTokens(SharedBudget):
    needs = ("tokens",)

    async def claim(self, usage):
        granted = usage.tokens <= self.left
        self.left -= usage.tokens if granted else 0
        return granted

    async def settle(self, correction):
        self.left -= correction.tokens


def names(stopped):
    return [cause.name for cause in stopped.stopped_by]


def assert_billed(result, provider):
    assert (result.total_tokens, result.cost) == (provider.tokens, pytest.approx(provider.cost))


def share_used(policy, provider):
    """Of a policy's one limit, by the provider's own bill."""
    ((name, limit),) = policy.items()
    return {"max_tokens": provider.tokens, "max_cost": provider.cost}[name] / limit
