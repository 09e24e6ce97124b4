"""Checks a run that was killed against its own call records, and against the provider's bill."""

from collections import Counter

import pytest

from gepa_stoppers import read_run


def billed_requests(provider):
    """Their bodies. A kill can cut one short, and then it is not billed."""
    return [each.body for each in provider.settled_requests() if each.body]


def check_records(run_dir, provider):
    """For calls with small caps, so that a lost call's estimate is never below its bill."""
    billed, run = len(billed_requests(provider)), read_run(run_dir)
    calls, result = run.calls, run.result
    estimated = [call for call in calls if call.estimated]
    assert sum(call.tokens for call in calls) == result.total_tokens
    assert sum(call.cost for call in calls) == pytest.approx(result.cost)
    assert sum(call.cost for call in estimated) == pytest.approx(result.estimated_cost)
    assert result.reserved_cost == 0

    outcomes = Counter(call.outcome for call in calls)
    assert outcomes["lost"] == len(estimated)
    assert outcomes["answered"] <= billed <= outcomes["answered"] + outcomes["lost"]
    reported = result.total_tokens - sum(call.tokens for call in estimated)
    assert reported <= provider.tokens <= result.total_tokens
    assert result.cost - result.estimated_cost - 1e-9 <= provider.cost <= result.cost + 1e-9
