import os
import time

import anyio

from gepa_stoppers import Supervisor, report_usage
from gepa_stoppers_budgets import BudgetStopper

PASSWORD = "quince-4471"
TEAM = {"budget": {"name": "team", "url": "${STORE_URL}"}}


def team(name="team", **options):
    """A budget in the store under test."""
    return BudgetStopper(name, **{"url": os.environ["STORE_URL"]} | options)


async def dollar(run):
    async with run.work(cost=1):
        report_usage(cost=1)


def cost_of(use):
    return use["spent"]["cost"], use["reserved"]["cost"]


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


async def spend(policy, *, most=100, reserve=None, labels=None, **used):
    """The result of a loop of up to `most` evaluations, each of which reports `used`."""
    async with Supervisor(policy, labels=labels) as run:
        for _ in range(most):
            async with run.work(**(reserve or {})):
                report_usage(**used)
    return run.result


async def eventually(condition):
    with anyio.fail_after(30):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.01)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def costs(use):
    """Of a period or a label in `budget show --json`."""
    return tuple(use[part]["cost"] for part in ("reported", "estimated", "reserved"))


def whole_chain(error):
    """Everything that a traceback or an error tracker could show, suppressed causes included."""
    if error is None:
        return ""
    return f"{error!r} {whole_chain(error.__cause__)} {whole_chain(error.__context__)}"


def spend_elsewhere(cost, **options):
    with Supervisor(team(**options)) as run, run.work(cost=cost):
        pass
    return run.result
