"""An evolution in the background, and the credentials that lead it to a test's own server."""

import itertools
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

import anyio

from gepa_stoppers import EvolutionConfig, Task, evolve

ALL_FOUR = ["k8s_configmap", "k8s_pod", "k8s_node", "k8s_job"]
EVICTED = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "Preemption"}]}
PATIENCE_SECONDS = 60


def eventually(condition, pause=0.02):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return value


def from_now(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def write_kubeconfig(path, server, token, certificate=None):
    cluster = {"server": server}
    if certificate:
        cluster["certificate-authority"] = str(certificate)
    context = {"cluster": "test", "user": "test", "namespace": "gepa"}
    config = {
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": context}],
    }
    path.write_text(json.dumps(config))
    return str(path)


class EndOfTest:
    live, grace, reached = True, 0, False

    def __call__(self, state):
        return self.reached


class Evolution:
    """Improves at every iteration, and goes on until something stops it."""

    def __init__(self, policy, backend="asyncio", **settings):
        self.evaluations = 0
        self.hangs = False
        self._end_of_test = EndOfTest()
        versions = itertools.count(1)
        task = Task({"version": "0"}, self._evaluate, lambda *_: str(next(versions)))
        config = EvolutionConfig(
            **{"max_iterations": 1_000_000, **settings},
            stop_callbacks=[policy, self._end_of_test],
        )
        thread = ThreadPoolExecutor(1)
        self._future = thread.submit(
            anyio.run, partial(evolve, task, [1, 2], config=config), backend=backend
        )
        thread.shutdown(wait=False)

    async def _evaluate(self, candidate, example):
        self.evaluations += 1
        await anyio.sleep(3600 if self.hangs else 0.02)
        return int(candidate["version"]) / 1000

    def keeps_spending(self):
        """Wait for a few more evaluations, which a run that has stopped would never start."""
        enough = self.evaluations + 6
        eventually(lambda: self.evaluations >= enough or self._future.done())
        assert not self._future.done(), self._future.result().explanation
        return self

    def hang(self):
        self.hangs, before = True, self.evaluations
        eventually(lambda: self.evaluations > before)

    def result(self):
        return self._future.result(PATIENCE_SECONDS)

    def abandon(self):
        self._end_of_test.reached = True
        self._future.exception(PATIENCE_SECONDS)


def causes(result):
    return {cause.name: cause.reason for cause in result.stopped_by}
