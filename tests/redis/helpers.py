import time

import anyio

from gepa_stoppers import Supervisor, report_usage

PASSWORD = "quince-4471"


async def spend(policy, *, most=100, reserve=None, **used):
    """The result of a loop of up to `most` evaluations, each of which reports `used`."""
    async with Supervisor(policy) as run:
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
